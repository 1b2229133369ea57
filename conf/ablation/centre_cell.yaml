# @package _global_
# Only the cell that holds a target's centre answers for it.
# The two neighbours triple the positive examples.
model:
  assigner: {_target_: anchor, neighbours: false}
