# @package _global_
# Class targets of 0.95 and 0.05.
# Guards against overconfidence and wrong labels.
hyp:
  label_smoothing: 0.1
