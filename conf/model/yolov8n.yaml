# YOLOv8 is YOLOv5u with C2f blocks.
defaults:
  - step/task_aligned@_here_
  - step/c2f@_here_
  - _self_
name: yolov8n
depth: 0.33
width: 0.25
recipe: yolov8
