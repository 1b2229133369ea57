# @package _global_
# Adam, with a rate and decay that suit it.
# It often starts faster than SGD.
hyp: {optimizer: adam, lr0: 0.001, momentum: 0.9, weight_decay: 0.0005, warmup_bias_lr: 0.0}
