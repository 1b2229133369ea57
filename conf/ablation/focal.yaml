# @package _global_
# Focal loss, with gamma 1.5, for objectness and classes.
# Easy background then counts for less.
hyp:
  fl_gamma: 1.5
