# @package _global_
# The neck joins maps by addition, as the PAN paper does.
# YOLOv4 changed this to concatenation, which costs more.
model:
  neck: {_target_: pan, fusion: add}
