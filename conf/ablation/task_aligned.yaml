# @package _global_
# YOLOv8's head without anchors or objectness, with its assigner and loss. It turns YOLOv5 into YOLOv5u.
# Each target is assigned to the predictions that already suit it, and a confidence says how well its box fits.
defaults:
  - /model/step/task_aligned@model
