# @package _global_
# YOLOv4's spatial attention before the head.
# A gate for each channel at each position.
model:
  attention: sam
