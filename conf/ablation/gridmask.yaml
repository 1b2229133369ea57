# @package _global_
# GridMask: a regular pattern of grey holes.
# The share that is hidden is the same everywhere.
hyp:
  occlusion: {_target_: GridDropout, ratio: 0.4, fill: 114, p: 0.5}
