# The paper's 75, 30 and 30 epochs at falling rates, after a slow start.
defaults: [yolov3, _self_]
lr0: 0.01
steps: [[0.556, 0.1], [0.778, 0.01]]
warmup_fraction: 0.015
warmup_power: 1
multi_scale: false
translate: 0.2
scale: 0.2
albumentations:
  - {_target_: ColorJitter, hue: 0, saturation: [0.667, 1.5], brightness: [0.667, 1.5], contrast: 0, p: 1}
