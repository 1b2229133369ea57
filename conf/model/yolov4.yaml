# CSP blocks with Mish, SPP, PAN, CIoU, and several anchors for a target.
defaults: [layout/darknet@_here_, _self_]
name: yolov4
anchors:
  - [12, 16, 19, 36, 40, 28]
  - [36, 75, 76, 55, 72, 146]
  - [142, 110, 192, 243, 459, 401]
coder: {centre_range: [1.2, 1.1, 1.05]}
assigner: {rule: iou, exclusive: false}
background: {_target_: not_overlapping, min_class: 0.25}
# Darknet's box gain, 0.07, is for a hand-written gradient some seventy times the true one.
gains: {box: 5.0, obj: 1.0, cls: 1.0, gr: 0.0}
recipe: yolov4
image_size: 608
layers:
  backbone_activation: mish
  backbone:
    # CSPDarknet-53
    - [-1, 1, Conv, [32, 3]]
    - [-1, 1, Conv, [64, 3, 2]]
    - [-1, 1, CSPStage, [64, 64]]
    - [-1, 1, Conv, [128, 3, 2]]
    - [-1, 2, CSPStage, [128]]
    - [-1, 1, Conv, [256, 3, 2]]
    - [-1, 8, CSPStage, [256]]  # 6: C3
    - [-1, 1, Conv, [512, 3, 2]]
    - [-1, 8, CSPStage, [512]]  # 8: C4
    - [-1, 1, Conv, [1024, 3, 2]]
    - [-1, 4, CSPStage, [1024]]
  head:
    - [-1, 1, Alternating, [512, 3]]
    - [-1, 1, Pyramid, []]
    - [-1, 1, Alternating, [512, 3]]  # 13: N5
    # Top-down
    - [-1, 1, Conv, [256, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [8, 1, Conv, [256, 1]]
    - [[-1, -2], 1, Concat, [1]]
    - [-1, 1, Alternating, [256, 5]]  # 18: N4
    - [-1, 1, Conv, [128, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [6, 1, Conv, [128, 1]]
    - [[-1, -2], 1, Concat, [1]]
    - [-1, 1, Alternating, [128, 5]]
    - [-1, 1, Conv, [256, 3]]  # 24: stride 8
    # Bottom-up
    - [-2, 1, Conv, [256, 3, 2]]
    - [[-1, 18], 1, Concat, [1]]
    - [-1, 1, Alternating, [256, 5]]
    - [-1, 1, Conv, [512, 3]]  # 28: stride 16
    - [-2, 1, Conv, [512, 3, 2]]
    - [[-1, 13], 1, Concat, [1]]
    - [-1, 1, Alternating, [512, 5]]
    - [-1, 1, Conv, [1024, 3]]
    - [[24, 28, -1], 1, Detect, []]
