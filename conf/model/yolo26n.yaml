# YOLO26 is YOLO11 with a deeper neck, no DFL, and a second branch that needs no NMS.
defaults:
  - step/task_aligned@_here_
  - step/c2f@_here_
  - step/c3k2@_here_
  - step/c2psa@_here_
  - step/depthwise_classes@_here_
  - step/yolo26_blocks@_here_
  - step/no_dfl@_here_
  - step/one_to_one@_here_
  - _self_
name: yolo26n
depth: 0.5
width: 0.25
recipe: yolov8
