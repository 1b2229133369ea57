# @package _global_
# A receptive field block in SPPF's place.
# Dilated branches whose kernels grow with their reach.
model:
  pooling: rfb
