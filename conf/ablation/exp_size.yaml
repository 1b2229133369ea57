# @package _global_
# YOLOv3's size, exp(t) * anchor, which has no upper bound.
# YOLOv5 bounded it to keep training stable.
model:
  coder: {_target_: anchor, size: exp}
