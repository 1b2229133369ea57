# @package _global_
# NMS by DIoU, which spares overlapping boxes whose centres lie apart.
# For crowded scenes.
nms:
  kind: diou
