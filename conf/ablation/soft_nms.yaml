# @package _global_
# Overlapping boxes lose score, and are not removed.
# Keeps recall where true objects overlap.
nms:
  kind: soft
