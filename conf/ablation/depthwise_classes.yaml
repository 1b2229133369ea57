# @package _global_
# YOLO11's depthwise separable convolutions in the class stacks of YOLOv8's head.
# They save much of the head's arithmetic.
defaults:
  - task_aligned
  - /model/step/depthwise_classes@model
