# @package _global_
# BottleneckCSP, the block before v4.0, in place of C3.
# Shows whether the convolution that C3 dropped did anything.
model:
  block: bottleneck_csp
