defaults: [layout/darknet@_here_, _self_]
name: yolov4_tiny
anchors:
  - [23, 27, 37, 58, 81, 82]
  - [81, 82, 135, 169, 344, 319]
coder: {centre_range: 1.05}
assigner: {exclusive: false, unused_anchors: [[10, 14]]}
background: {_target_: not_overlapping, min_class: 0.25}
# Darknet's box gain, 0.07, is for a hand-written gradient some seventy times the true one.
gains: {box: 5.0, obj: 1.0, cls: 1.0, gr: 0.0}
recipe: yolov4_tiny
layers:
  backbone:
    - [-1, 1, Conv, [32, 3, 2]]
    - [-1, 1, Conv, [64, 3, 2]]
    # A block of 64 channels
    - [-1, 1, Conv, [64, 3]]
    - [-1, 1, SecondHalf, []]
    - [-1, 1, Conv, [32, 3]]
    - [-1, 1, Conv, [32, 3]]
    - [[-1, -2], 1, Concat, [1]]
    - [-1, 1, Conv, [64, 1]]
    - [[-6, -1], 1, Concat, [1]]
    - [-1, 1, MP, []]
    # A block of 128 channels
    - [-1, 1, Conv, [128, 3]]
    - [-1, 1, SecondHalf, []]
    - [-1, 1, Conv, [64, 3]]
    - [-1, 1, Conv, [64, 3]]
    - [[-1, -2], 1, Concat, [1]]
    - [-1, 1, Conv, [128, 1]]
    - [[-6, -1], 1, Concat, [1]]
    - [-1, 1, MP, []]
    # A block of 256 channels
    - [-1, 1, Conv, [256, 3]]
    - [-1, 1, SecondHalf, []]
    - [-1, 1, Conv, [128, 3]]
    - [-1, 1, Conv, [128, 3]]
    - [[-1, -2], 1, Concat, [1]]
    - [-1, 1, Conv, [256, 1]]  # 23: stride 16
    - [[-6, -1], 1, Concat, [1]]
    - [-1, 1, MP, []]
    - [-1, 1, Conv, [512, 3]]
  head:
    - [-1, 1, Conv, [256, 1]]
    - [-1, 1, Conv, [512, 3]]  # 28: stride 32
    - [-2, 1, Conv, [128, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [[-1, 23], 1, Concat, [1]]
    - [-1, 1, Conv, [256, 3]]
    - [[-1, 28], 1, Detect, []]
