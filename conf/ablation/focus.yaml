# @package _global_
# v5.0's Focus stem in place of the 6x6 convolution.
# It computes the same function, so only the time should differ. A good control.
model:
  stem: focus
