# @package _global_
# Each level's objectness weight drifts towards the inverse of its loss.
# Replaces weights tuned on COCO by ones found in training.
hyp:
  autobalance: true
