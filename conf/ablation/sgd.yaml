# @package _global_
# SGD with Nesterov momentum, with the published rate, momentum and decay.
# For a baseline that has another optimiser.
hyp: {optimizer: sgd, lr0: 0.01, momentum: 0.937, weight_decay: 0.0005}
