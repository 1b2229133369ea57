# @package _global_
# CutMix: a window of the image shows a second one.
# Hides parts, as CutOut does, and wastes no pixels.
hyp:
  cutmix: 0.5
