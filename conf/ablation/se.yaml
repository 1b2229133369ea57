# @package _global_
# Squeeze-and-excitation before the head.
# A gate for each channel, from the whole image.
model:
  attention: se
