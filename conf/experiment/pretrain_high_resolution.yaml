# @package _global_
# YOLOv2's second stage: the classifier, given as weights=, gets used to the size that the detector will see.
defaults: [pretrain, _self_]
data:
  image_size: 448
trainer:
  max_epochs: 10
