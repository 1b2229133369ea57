# @package _global_
# Trains a model's backbone as a classifier, on a folder of images for each class.
model:
  neck: none
  head: classifier
  coder: anchor
  readout: softmax
  loss: classification
  recipe: classifier
hyp:
  mosaic: 0
data:
  class_folders: true
  image_size: 224
trainer:
  max_epochs: 160
