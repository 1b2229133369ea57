# @package _global_
# Leaky ReLU, with slope 0.1, in place of SiLU.
# The activation of YOLOv1 to v3, and of YOLOv5's first releases.
model:
  activation: leaky
