# @package _global_
# Muon on the hidden convolutions and AdamW on the rest.
# The optimiser of hyp=fast, without the blocks and the rest of that recipe.
hyp: {optimizer: muon, lr0: 0.01, momentum: 0.9, weight_decay: 0.05, warmup_bias_lr: 0.0}
