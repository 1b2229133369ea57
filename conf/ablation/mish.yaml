# @package _global_
# Mish in place of SiLU.
# YOLOv4's choice: smoother, and slower.
model:
  activation: mish
