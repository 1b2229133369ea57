# @package _global_
# The published COCO run, whose authors report AP 37.4. Not yet run with this code.
defaults:
  - common/coco
  - override /model: yolov5s
  - override /hyp: scratch_low
  - override /data: coco
  - _self_
data:
  image_size: 640
