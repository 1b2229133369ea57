defaults: [layout/scaled@_here_, _self_]
name: yolov4_p6
anchors:
  - [13, 17, 31, 25, 24, 51, 61, 45]
  - [61, 45, 48, 102, 119, 96, 97, 189]
  - [97, 189, 217, 184, 171, 384, 324, 451]
  - [324, 451, 545, 357, 616, 618, 1024, 1024]
loss: {level_weights: [4.0, 1.0, 0.4, 0.1]}
gains: {obj: 1.4}
image_size: 1280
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
    - [-1, 7, CSPStage, [1024]]  # 10: C5
    - [-1, 1, Conv, [1024, 3, 2]]
    - [-1, 7, CSPStage, [1024]]
  head:
    - [-1, 1, SPPCSP, [512]]  # 13: N6
    # Top-down
    - [-1, 1, Conv, [512, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [10, 1, Conv, [512, 1]]
    - [[-1, -2], 1, Concat, [1]]
    - [-1, 3, NeckCSP, [512]]  # 18: N5
    - [-1, 1, Conv, [256, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [8, 1, Conv, [256, 1]]
    - [[-1, -2], 1, Concat, [1]]
    - [-1, 3, NeckCSP, [256]]  # 23: N4
    - [-1, 1, Conv, [128, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [6, 1, Conv, [128, 1]]
    - [[-1, -2], 1, Concat, [1]]
    - [-1, 3, NeckCSP, [128]]  # 28: N3
    # Bottom-up
    - [-1, 1, Conv, [256, 3, 2]]
    - [[-1, 23], 1, Concat, [1]]
    - [-1, 3, NeckCSP, [256]]  # 31: M4
    - [-1, 1, Conv, [512, 3, 2]]
    - [[-1, 18], 1, Concat, [1]]
    - [-1, 3, NeckCSP, [512]]  # 34: M5
    - [-1, 1, Conv, [512, 3, 2]]
    - [[-1, 13], 1, Concat, [1]]
    - [-1, 3, NeckCSP, [512]]  # 37: M6
    - [28, 1, Conv, [256, 3]]  # 38: stride 8
    - [31, 1, Conv, [512, 3]]  # 39: stride 16
    - [34, 1, Conv, [1024, 3]]  # 40: stride 32
    - [37, 1, Conv, [1024, 3]]  # 41: stride 64
    - [[38, 39, 40, 41], 1, Detect, []]
