# @package _global_
# A timm backbone with ImageNet weights, which it downloads. Choose it with model.backbone.name=...
# Shows what pretraining as a classifier is worth.
model:
  backbone: {_target_: timm, name: resnet18, pretrained: true}
  stem: none
