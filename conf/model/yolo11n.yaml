# YOLO11 is YOLOv8 with C3k2 blocks, self-attention and a lighter head.
defaults:
  - step/task_aligned@_here_
  - step/c2f@_here_
  - step/c3k2@_here_
  - step/c2psa@_here_
  - step/depthwise_classes@_here_
  - _self_
name: yolo11n
depth: 0.5
width: 0.25
recipe: yolov8
