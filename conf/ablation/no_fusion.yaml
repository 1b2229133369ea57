# @package _global_
# No level of the neck sees another.
# Shows what fusing the levels is worth at all.
model:
  neck: separate
