# Darknet's recipe. Its iterations are given as shares of the run.
lr0: 0.001
momentum: 0.9
nesterov: false
average_gradients: true
clip_norm: null
ema_decay: 0
schedule: steps
warmup_epochs: 0
warmup_fraction: 0.002
warmup_power: 4
warmup_momentum: ${.momentum}
warmup_bias_lr: 0
autoanchor: never
multi_scale: true
# 320 to 608 pixels, at the model's own size.
multi_scale_range: ["${ratio:319,${model.image_size}}", "${ratio:609,${model.image_size}}"]
multi_scale_every: 40  # ten steps of four batches
mosaic: 0
translate: 0.15
scale: 0.3
hsv_h: 0
hsv_s: 0
hsv_v: 0
albumentations:
  - {_target_: ColorJitter, hue: 0.1, saturation: [0.667, 1.5], brightness: [0.667, 1.5], contrast: 0, p: 1}
