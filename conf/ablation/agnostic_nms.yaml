# @package _global_
# Boxes suppress those of any class.
# One box an object, at a cost where classes overlap.
nms:
  agnostic: true
