# @package _global_
# The published COCO run, whose authors report AP 36.0. Not yet run with this code.
defaults:
  - common/coco
  - override /model: yolov5n6
  - override /hyp: scratch_low
  - override /data: coco
  - _self_
data:
  image_size: 1280
