# @package _global_
# Only the anchor with the best IoU answers for a target, as in YOLOv3.
# Shows what several anchors a target are worth.
model:
  assigner: {_target_: anchor, rule: best_iou}
