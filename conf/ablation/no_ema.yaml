# @package _global_
# Scores and keeps the last step's weights, not their moving average.
# Shows what averaging is worth.
hyp:
  ema_decay: 0.0
