defaults: [layout/scaled@_here_, _self_]
name: yolov4_p5
anchors:
  - [13, 17, 31, 25, 24, 51, 61, 45]
  - [48, 102, 119, 96, 97, 189, 217, 184]
  - [171, 384, 324, 451, 616, 618, 800, 800]
image_size: 896
layers:
  backbone:
    - [-1, 1, Conv, [32, 3]]
    - [-1, 1, Conv, [64, 3, 2]]
    - [-1, 1, CSPStage, [64]]
    - [-1, 1, Conv, [128, 3, 2]]
    - [-1, 3, CSPStage, [128]]
    - [-1, 1, Conv, [256, 3, 2]]
    - [-1, 15, CSPStage, [256]]  # 6: C3
    - [-1, 1, Conv, [512, 3, 2]]
    - [-1, 15, CSPStage, [512]]  # 8: C4
    - [-1, 1, Conv, [1024, 3, 2]]
    - [-1, 7, CSPStage, [1024]]
  head:
    - [-1, 1, SPPCSP, [512]]  # 11: N5
    # Top-down
    - [-1, 1, Conv, [256, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [8, 1, Conv, [256, 1]]
    - [[-1, -2], 1, Concat, [1]]
    - [-1, 3, NeckCSP, [256]]  # 16: N4
    - [-1, 1, Conv, [128, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [6, 1, Conv, [128, 1]]
    - [[-1, -2], 1, Concat, [1]]
    - [-1, 3, NeckCSP, [128]]  # 21: N3
    # Bottom-up
    - [-1, 1, Conv, [256, 3, 2]]
    - [[-1, 16], 1, Concat, [1]]
    - [-1, 3, NeckCSP, [256]]  # 24: M4
    - [-1, 1, Conv, [512, 3, 2]]
    - [[-1, 11], 1, Concat, [1]]
    - [-1, 3, NeckCSP, [512]]  # 27: M5
    - [21, 1, Conv, [256, 3]]  # 28: stride 8
    - [24, 1, Conv, [512, 3]]  # 29: stride 16
    - [27, 1, Conv, [1024, 3]]  # 30: stride 32
    - [[28, 29, 30], 1, Detect, []]
