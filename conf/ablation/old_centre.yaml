# @package _global_
# YOLOv3's centre, sigmoid(t) + cell, which cannot reach its cell's edge or a neighbour.
# Shows grid sensitivity. Combine it with centre_cell for YOLOv3's whole scheme.
model:
  coder: {_target_: anchor, centre_range: 1.0}
