# @package _global_
# Plain IoU as the box loss.
# It has no gradient where boxes do not touch.
model:
  box_loss: iou
