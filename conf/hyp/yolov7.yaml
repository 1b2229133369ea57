clip_norm: null
translate: 0.2
scale: 0.9
mixup: 0.15
mixup_beta: 8
copy_paste: 0.15
albumentations: []
