# @package _global_
# Reaches a given AP in far fewer epochs than the published recipes, with the same network and loss.
hyp:
  optimizer: muon
  lr0: ${when:${weights},0.003,0.01}  # trained weights need less
  adamw_lr0: 0.005
  momentum: 0.9
  weight_decay: 0.05
  schedule: trapezoid
  lrf: 0.01
  warmup_fraction: 0.05
  warmup_epochs: 0
  warmup_min_batches: 0
  warmup_momentum: ${.momentum}
  warmup_bias_lr: 0
  nominal_batch_size: null  # a short run needs many steps more than it needs large ones
  batch_norm_momentum: 0.1
  ema_decay: 0.95
  ema_ramp: 10
  close_mosaic: 0.2
data:
  batch_size: 8
