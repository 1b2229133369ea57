# @package _global_
# Pads every image to a square, not just to the next multiple of the stride.
# Shows what the minimal letterbox saves and costs.
letterbox:
  minimal: false
