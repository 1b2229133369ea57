# @package _global_
# MuSGD: SGD in which every kernel first takes a Muon step.
# The optimiser of YOLO26, with its published learning rate, momentum and decay.
hyp: {optimizer: musgd, lr0: 0.01, momentum: 0.937, weight_decay: 0.0005}
