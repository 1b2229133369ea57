# The authors' PyTorch recipe.
lrf: 0.2
warmup_momentum: 0.9
clip_norm: null
translate: 0.5
albumentations: []
