# @package _global_
# YOLOX's head, with a branch for the class and one for the box, on YOLOv5's anchors.
# What a thing is and where it is want different features.
model:
  head: decoupled
