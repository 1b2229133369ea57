# @package _global_
# ReLU in place of SiLU.
# It is cheaper, and quantises better.
model:
  activation: relu
