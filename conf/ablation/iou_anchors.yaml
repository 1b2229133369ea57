# @package _global_
# The best anchor and all with an IoU above 0.213 answer for a target, as in YOLOv4.
# Compares IoU with YOLOv5's ratio of sides.
model:
  assigner: {_target_: anchor, rule: iou}
