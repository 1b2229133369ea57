defaults: [layout/scaled@_here_, _self_]
name: yolov4_csp
anchors:
  - [12, 16, 19, 36, 40, 28]
  - [36, 75, 76, 55, 72, 146]
  - [142, 110, 192, 243, 459, 401]
layers:
  backbone:
    - [-1, 1, Conv, [32, 3]]
    - [-1, 1, Conv, [64, 3, 2]]
    - [-1, 1, Bottleneck, [64]]
    - [-1, 1, Conv, [128, 3, 2]]
    - [-1, 2, CSPStage, [128]]
    - [-1, 1, Conv, [256, 3, 2]]
    - [-1, 8, CSPStage, [256]]  # 6: C3
    - [-1, 1, Conv, [512, 3, 2]]
    - [-1, 8, CSPStage, [512]]  # 8: C4
    - [-1, 1, Conv, [1024, 3, 2]]
    - [-1, 4, CSPStage, [1024]]
  head:
    - [-1, 1, SPPCSP, [512]]  # 11: N5
    # Top-down
    - [-1, 1, Conv, [256, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [8, 1, Conv, [256, 1]]
    - [[-1, -2], 1, Concat, [1]]
    - [-1, 2, NeckCSP, [256]]  # 16: N4
    - [-1, 1, Conv, [128, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [6, 1, Conv, [128, 1]]
    - [[-1, -2], 1, Concat, [1]]
    - [-1, 2, NeckCSP, [128]]  # 21: N3
    - [-1, 1, Conv, [256, 3]]  # 22: stride 8
    # Bottom-up
    - [-2, 1, Conv, [256, 3, 2]]
    - [[-1, 16], 1, Concat, [1]]
    - [-1, 2, NeckCSP, [256]]
    - [-1, 1, Conv, [512, 3]]  # 26: stride 16
    - [-2, 1, Conv, [512, 3, 2]]
    - [[-1, 11], 1, Concat, [1]]
    - [-1, 2, NeckCSP, [512]]
    - [-1, 1, Conv, [1024, 3]]  # 30: stride 32
    - [[22, 26, 30], 1, Detect, []]
