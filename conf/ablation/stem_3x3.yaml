# @package _global_
# A 3x3 stem in place of the 6x6 one.
# Later YOLOs use it; it has a quarter of the weights and sees less.
model:
  stem: {_target_: conv, kernel: 3}
