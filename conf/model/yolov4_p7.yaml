defaults: [layout/scaled@_here_, _self_]
name: yolov4_p7
width: 1.25
anchors:
  - [13, 17, 22, 25, 27, 66, 55, 41]
  - [57, 88, 112, 69, 69, 177, 136, 138]
  - [136, 138, 287, 114, 134, 275, 268, 248]
  - [268, 248, 232, 504, 445, 416, 640, 640]
  - [812, 393, 477, 808, 1070, 908, 1408, 1408]
loss: {level_weights: [4.0, 1.0, 0.5, 0.4, 0.1]}
gains: {obj: 1.4}
image_size: 1536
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
    - [-1, 7, CSPStage, [1024]]  # 12: C6
    - [-1, 1, Conv, [1024, 3, 2]]
    - [-1, 7, CSPStage, [1024]]
  head:
    - [-1, 1, SPPCSP, [512]]  # 15: N7
    # Top-down
    - [-1, 1, Conv, [512, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [12, 1, Conv, [512, 1]]
    - [[-1, -2], 1, Concat, [1]]
    - [-1, 3, NeckCSP, [512]]  # 20: N6
    - [-1, 1, Conv, [512, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [10, 1, Conv, [512, 1]]
    - [[-1, -2], 1, Concat, [1]]
    - [-1, 3, NeckCSP, [512]]  # 25: N5
    - [-1, 1, Conv, [256, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [8, 1, Conv, [256, 1]]
    - [[-1, -2], 1, Concat, [1]]
    - [-1, 3, NeckCSP, [256]]  # 30: N4
    - [-1, 1, Conv, [128, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [6, 1, Conv, [128, 1]]
    - [[-1, -2], 1, Concat, [1]]
    - [-1, 3, NeckCSP, [128]]  # 35: N3
    # Bottom-up
    - [-1, 1, Conv, [256, 3, 2]]
    - [[-1, 30], 1, Concat, [1]]
    - [-1, 3, NeckCSP, [256]]  # 38: M4
    - [-1, 1, Conv, [512, 3, 2]]
    - [[-1, 25], 1, Concat, [1]]
    - [-1, 3, NeckCSP, [512]]  # 41: M5
    - [-1, 1, Conv, [512, 3, 2]]
    - [[-1, 20], 1, Concat, [1]]
    - [-1, 3, NeckCSP, [512]]  # 44: M6
    - [-1, 1, Conv, [512, 3, 2]]
    - [[-1, 15], 1, Concat, [1]]
    - [-1, 3, NeckCSP, [512]]  # 47: M7
    - [35, 1, Conv, [256, 3]]  # 48: stride 8
    - [38, 1, Conv, [512, 3]]  # 49: stride 16
    - [41, 1, Conv, [1024, 3]]  # 50: stride 32
    - [44, 1, Conv, [1024, 3]]  # 51: stride 64
    - [47, 1, Conv, [1024, 3]]  # 52: stride 128
    - [[48, 49, 50, 51, 52], 1, Detect, []]
