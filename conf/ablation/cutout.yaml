# @package _global_
# CutOut: a few grey squares.
# The network must not lean on any one part of an object.
hyp:
  occlusion: {_target_: CoarseDropout, num_holes_range: [1, 4], hole_height_range: [0.1, 0.2], hole_width_range: [0.1, 0.2], fill: 114, p: 0.5}
