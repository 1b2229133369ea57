# @package _global_
# YOLOv8's network: C2f blocks, a 3x3 stem, six repeats at P4, and no convolution before upsampling.
# C2f joins the outputs of all its units, which gives the gradient more ways back.
defaults:
  - /model/step/c2f@model
