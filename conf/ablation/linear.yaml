# @package _global_
# The rate falls in a straight line, as from v6.1.
# Compares schedules at one final rate.
hyp:
  schedule: linear
