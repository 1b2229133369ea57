# @package _global_
# YOLOv3's rule: a prediction with a good box is not taught that it is background.
# It spares the near misses of the assigner.
model:
  background: not_overlapping
