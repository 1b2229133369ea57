# @package _global_
# Objectness learns a plain 1 at matches, as in YOLOv3, not the box's CIoU.
# Shows whether scores that rank boxes by quality help.
hyp:
  gr: 0.0
