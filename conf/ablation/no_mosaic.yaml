# @package _global_
# One image a sample, with no mosaic (and so no MixUp or copy-paste).
# Shows what YOLO's best-known augmentation is worth.
hyp:
  mosaic: 0.0
