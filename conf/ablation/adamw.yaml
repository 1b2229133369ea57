# @package _global_
# AdamW, with a rate and decay that suit it.
# The usual choice outside YOLO.
hyp: {optimizer: adamw, lr0: 0.002, momentum: 0.9, weight_decay: 0.05, warmup_bias_lr: 0.0}
