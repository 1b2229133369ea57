# @package _global_
# Keeps COCO's anchors, however badly they fit.
# Shows what AutoAnchor is worth on data that trigger it.
hyp:
  autoanchor: never
