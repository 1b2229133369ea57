# @package _global_
# The outputs also follow those of hyp.teacher, a weights file trained on the same classes.
# A larger model's doubts say more than the labels do.
hyp:
  distillation: 0.05
