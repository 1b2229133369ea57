# @package _global_
# The published COCO run, whose authors report AP 50.7. Not yet run with this code.
defaults:
  - common/coco
  - override /model: yolov5x
  - override /hyp: scratch_high
  - override /data: coco
  - _self_
data:
  image_size: 640
