# @package _global_
# SPP in place of SPPF: three parallel pools of size 5, 9 and 13.
# It computes the same function, so only the time should differ. A good control.
model:
  pooling: spp
