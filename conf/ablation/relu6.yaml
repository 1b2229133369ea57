# @package _global_
# ReLU6 in place of SiLU.
# Its bound suits 8-bit arithmetic.
model:
  activation: relu6
