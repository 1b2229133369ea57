# @package _global_
# YOLOv2's classes: one softmax, with cross-entropy.
# Assumes that classes exclude each other.
model:
  readout: softmax
  class_loss: cross_entropy
