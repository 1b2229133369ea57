# @package _global_
# Also mirrors top to bottom.
# For images with no up, from a microscope or from above.
hyp:
  flipud: 0.5
