# @package _global_
# Pads with black, although training pads with grey.
# Shows what that common mismatch in deployment costs.
letterbox:
  fill: 0
