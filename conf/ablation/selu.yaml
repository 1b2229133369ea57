# @package _global_
# SELU in place of SiLU.
# Made to keep the signal normalised by itself.
model:
  activation: selu
