# The last twentieth of the run has no mosaic and a constant rate; the model's L1 term starts there too.
momentum: 0.9
average_gradients: true
clip_norm: null
lrf: 0.05
flat_end: 0.05
warmup_epochs: 5
warmup_power: 2
warmup_momentum: ${.momentum}
warmup_bias_lr: 0
ema_decay: 0.9998
multi_scale: true
multi_scale_range: [0.7, 1.25]
multi_scale_every: 40  # ten steps of four batches
close_mosaic: 0.05
mixup: 1.0
mixup_beta: 10000  # half and half
degrees: 10
shear: 2
scale: 0.9
hsv_h: 0
hsv_s: 0
hsv_v: 0
albumentations:
  - {_target_: HueSaturationValue, hue_shift_limit: 5, sat_shift_limit: 30, val_shift_limit: 30, p: 0.5}
