# @package _global_
# Each kept box moves to the weighted mean of those that overlap it.
# Averaging can place a box better than its best candidate.
nms:
  kind: merge
