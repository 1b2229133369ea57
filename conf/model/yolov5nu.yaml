# YOLOv5u is YOLOv5 with the head and the loss of YOLOv8.
defaults:
  - step/task_aligned@_here_
  - _self_
name: yolov5nu
depth: 0.33
width: 0.25
recipe: yolov8
