# @package _global_
# YOLOv2's anchors: k-means on 1 - IoU.
# Compare it with force_autoanchor.
hyp:
  autoanchor: always
  anchor_fit: iou_kmeans
