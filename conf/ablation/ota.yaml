# @package _global_
# YOLOv7's assignment: of the predictions that YOLOv5's rule proposes, the cheapest answer.
# Lets the network say which of its predictions suit a target.
model:
  assigner: anchor_ota
