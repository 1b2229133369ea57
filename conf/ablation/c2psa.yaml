# @package _global_
# YOLO11's self-attention at the end of the backbone.
# Each position of the coarsest feature map can draw on the whole image.
defaults:
  - /model/step/c2psa@model
