# @package _global_
# The published COCO run, whose authors report AP 51.3. Not yet run with this code.
defaults:
  - common/coco
  - override /model: yolov5m6
  - override /hyp: scratch_high
  - override /data: coco
  - _self_
data:
  image_size: 1280
