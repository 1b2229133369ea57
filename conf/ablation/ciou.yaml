# @package _global_
# CIoU as the box loss: YOLOv5's own.
# For a baseline that has another.
model:
  box_loss: ciou
