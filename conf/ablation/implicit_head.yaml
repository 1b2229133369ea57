# @package _global_
# YOLOv7's learned shift and scale around the last convolutions.
# They fold away, so they can only change the training.
model:
  head: implicit
