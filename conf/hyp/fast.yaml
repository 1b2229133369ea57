# @package _global_
# Reaches a given AP in far fewer epochs than the published recipes, with the same network and loss.
hyp:
  optimizer: muon
  muon_block_rows: 64
  tuned_steps: 500
  # Trained weights need smaller steps. So does YOLOv1's dense head, whose raw outputs are the boxes and confidences.
  lr0: ${when:${is_part:${model.head},dense},0.002,${when:${weights},0.0025,0.02}}
  adamw_lr0: ${when:${is_part:${model.head},dense},0.001,${when:${weights},0.003,0.005}}
  momentum: 0.85
  weight_decay: 0.05
  schedule: trapezoid
  decay_fraction: 0.5
  lrf: 0.01
  warmup_fraction: 0.05
  warmup_epochs: 0
  warmup_min_batches: 0
  warmup_momentum: ${.momentum}
  warmup_bias_lr: 0
  nominal_batch_size: null  # a short run needs many steps more than it needs large ones
  batch_norm_momentum: 0.1
  batch_norm_images: 64
  ema_decay: 0.95
  ema_ramp: 10
  close_mosaic: 0.1
  # A short run has no time to overfit, and strong augmentation only slows it down.
  scale: ${by_epochs:${trainer.max_epochs},0.25,0.5}
  hsv_s: ${by_epochs:${trainer.max_epochs},0.3,0.7}
  hsv_v: ${by_epochs:${trainer.max_epochs},0.2,0.4}
data:
  batch_size: 8
