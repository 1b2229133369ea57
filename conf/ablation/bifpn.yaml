# @package _global_
# BiFPN in PAN's place.
# Two rounds of weighted sums at one narrow width.
model:
  neck: bifpn
