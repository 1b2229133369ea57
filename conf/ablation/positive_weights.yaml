# @package _global_
# Positive examples count twice, for objectness and classes.
# Trades precision for recall.
hyp:
  obj_pw: 2.0
  cls_pw: 2.0
