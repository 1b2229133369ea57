# @package _global_
# Hard-swish in place of SiLU.
# SiLU's shape without an exponential; YOLOv5 v3.0 used it.
model:
  activation: hardswish
