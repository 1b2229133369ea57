# @package _global_
# Blends one mosaic in four with a second.
# A strong regulariser, for large models and long runs.
hyp:
  mixup: 0.25
