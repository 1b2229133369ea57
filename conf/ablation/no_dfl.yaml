# @package _global_
# YOLO26's boxes in YOLOv8's head: four plain distances with an L1 loss, in place of 16 bins each with DFL.
# The box stacks get much narrower, and a box's size has no limit.
defaults:
  - task_aligned
  - /model/step/no_dfl@model
