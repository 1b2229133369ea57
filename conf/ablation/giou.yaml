# @package _global_
# GIoU as the box loss, as up to v2.0.
# It adds a gradient for boxes that do not touch.
model:
  box_loss: giou
