# @package _global_
# Learns a few images by heart and is scored on them. If AP50 does not come near 1, something is broken.
data:
  most_images: 8
  batch_size: 8
  score_training_images: true
hyp:
  optimizer: adamw
  lr0: 0.005
  nominal_batch_size: null
  warmup_min_batches: 10
  warmup_bias_lr: 0
  batch_norm_momentum: 0.1
  multi_scale: false
  mosaic: 0
  degrees: 0
  shear: 0
  translate: 0
  scale: 0
  hsv_h: 0
  hsv_s: 0
  hsv_v: 0
  fliplr: 0
  albumentations: []
letterbox:
  minimal: false  # where they lay in training
score:
  patience: null
trainer:
  max_epochs: 200
  check_val_every_n_epoch: 25
