# @package _global_
# ASPP in SPPF's place.
# Widens the view with dilated convolutions, which have weights, and not with maxima.
model:
  pooling: aspp
