# @package _global_
# YOLO26's second branch of the head, which learns one prediction for each object.
# The model can then predict without NMS: see no_nms.
defaults:
  - task_aligned
  - /model/step/one_to_one@model
