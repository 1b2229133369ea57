# @package _global_
# Each residual sum has learned weights.
# Lets each channel choose between its input and its change.
model:
  residual: weighted
