# @package _global_
# Each batch is resized to between 0.5 and 1.5 times the image size.
# Makes a model that works at several sizes.
hyp:
  multi_scale: true
