# @package _global_
# What the published v6.1 COCO runs share.
hyp:
  warmup_min_batches: 1000
  clip_norm: null  # clipping came with v7.0
data:
  batch_size: 64
nms:
  iou: 0.65
trainer:
  max_epochs: 300
