# Residual units, three levels joined top-down, and a sigmoid for each class.
defaults: [layout/darknet@_here_, _self_]
name: yolov3
anchors:
  - [10, 13, 16, 30, 33, 23]
  - [30, 61, 62, 45, 59, 119]
  - [116, 90, 156, 198, 373, 326]
box_loss: {_target_: offset, centre: bce}
background: not_overlapping
gains: {box: 1.0, obj: 1.0, cls: 1.0, gr: 0.0}
recipe: yolov3
layers:
  backbone:
    # Darknet-53
    - [-1, 1, Conv, [32, 3]]
    - [-1, 1, Conv, [64, 3, 2]]
    - [-1, 1, Bottleneck, [64]]
    - [-1, 1, Conv, [128, 3, 2]]
    - [-1, 2, Bottleneck, [128]]
    - [-1, 1, Conv, [256, 3, 2]]
    - [-1, 8, Bottleneck, [256]]  # 6: C3
    - [-1, 1, Conv, [512, 3, 2]]
    - [-1, 8, Bottleneck, [512]]  # 8: C4
    - [-1, 1, Conv, [1024, 3, 2]]
    - [-1, 4, Bottleneck, [1024]]
  head:
    - [-1, 1, Alternating, [512, 5]]
    - [-1, 1, Conv, [1024, 3]]  # 12: stride 32
    - [-2, 1, Conv, [256, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [[-1, 8], 1, Concat, [1]]
    - [-1, 1, Alternating, [256, 5]]
    - [-1, 1, Conv, [512, 3]]  # 17: stride 16
    - [-2, 1, Conv, [128, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [[-1, 6], 1, Concat, [1]]
    - [-1, 1, Alternating, [128, 5]]
    - [-1, 1, Conv, [256, 3]]  # 22: stride 8
    - [[22, 17, 12], 1, Detect, []]
