# @package _global_
# A further level that predicts at stride 4, for models with three levels.
# For very small objects, at a high price in time.
model:
  first_level: 2
  anchors:
    - [5, 6, 8, 14, 15, 11]
    - [10, 13, 16, 30, 33, 23]
    - [30, 61, 62, 45, 59, 119]
    - [116, 90, 156, 198, 373, 326]
