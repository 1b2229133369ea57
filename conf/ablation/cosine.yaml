# @package _global_
# The rate falls along half a cosine, as in v6.0.
# Compares schedules at one final rate.
hyp:
  schedule: cosine
