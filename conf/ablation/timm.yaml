# @package _global_
# A timm backbone with random weights. Choose it with model.backbone.name=...
# Compares backbones under one neck, head and recipe.
model:
  backbone: {_target_: timm, name: resnet18, pretrained: false}
  stem: none
