# @package _global_
# Pads only to the next multiple of the stride: the default.
# For a baseline that pads to a square.
letterbox:
  minimal: true
