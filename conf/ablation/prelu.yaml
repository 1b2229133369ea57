# @package _global_
# PReLU in place of SiLU.
# A leaky ReLU that learns its slope.
model:
  activation: prelu
