# @package _global_
# Darknet-53's plain residual units in place of CSP blocks.
# CSP claims the same accuracy for less arithmetic.
model:
  block: residual
