# @package _global_
# The neck's top-down path alone.
# Shows what PAN's bottom-up path adds.
model:
  neck: {_target_: pan, bottom_up: false}
