# @package _global_
# YOLO26's changes to YOLO11's network: a residual SPPF, C3k throughout the neck, and attention in its last block.
# The neck gets deeper at about the same cost.
defaults:
  - c3k2
  - /model/step/yolo26_blocks@model
