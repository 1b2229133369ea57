# @package _global_
# Pads with grey, as training does: the default.
# For a baseline that pads with black.
letterbox:
  fill: 114
