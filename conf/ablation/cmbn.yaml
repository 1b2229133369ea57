# @package _global_
# Cross mini-batch normalisation: statistics are gathered from one step to the next.
# For small batches. It differs from BatchNorm only where gradients accumulate.
model:
  norm: {_target_: cross_mini_batch}
