# @package _global_
# YOLO11's blocks in YOLOv8's network: C3k2, with YOLO11's channels and repeats.
# The large feature maps get narrow blocks, and the small ones deep, nested ones.
defaults:
  - c2f
  - /model/step/c3k2@model
