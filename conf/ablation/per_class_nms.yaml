# @package _global_
# Boxes suppress only those of their own class: the default.
# For a baseline with agnostic NMS.
nms:
  agnostic: false
