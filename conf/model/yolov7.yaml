# ELAN blocks, convolutions that fold for inference, an implicit head, and OTA among the anchors.
name: yolov7
depth: 1.0
width: 1.0
anchors:
  - [12, 16, 19, 36, 40, 28]
  - [36, 75, 76, 55, 72, 146]
  - [142, 110, 192, 243, 459, 401]
head: implicit
assigner: anchor_ota
gains: {obj: 0.7, cls: 0.3}
recipe: yolov7
layers:
  backbone:
    - [-1, 1, Conv, [32, 3]]
    - [-1, 1, Conv, [64, 3, 2]]
    - [-1, 1, Conv, [64, 3]]
    - [-1, 1, Conv, [128, 3, 2]]
    - [-1, 1, ELAN, [64, 64, 256, [4, 2]]]
    - [-1, 1, PoolAndStride, [128]]
    - [-1, 1, ELAN, [128, 128, 512, [4, 2]]]  # 6: C3
    - [-1, 1, PoolAndStride, [256]]
    - [-1, 1, ELAN, [256, 256, 1024, [4, 2]]]  # 8: C4
    - [-1, 1, PoolAndStride, [512]]
    - [-1, 1, ELAN, [256, 256, 1024, [4, 2]]]
  head:
    - [-1, 1, SPPCSPC, [512]]  # 11: N5
    - [-1, 1, Conv, [256, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [8, 1, Conv, [256, 1]]
    - [[-1, -2], 1, Concat, [1]]
    - [-1, 1, ELAN, [256, 128, 256, [4, 3, 2, 1]]]  # 16: N4
    - [-1, 1, Conv, [128, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [6, 1, Conv, [128, 1]]
    - [[-1, -2], 1, Concat, [1]]
    - [-1, 1, ELAN, [128, 64, 128, [4, 3, 2, 1]]]  # 21: N3
    - [-1, 1, PoolAndStride, [128]]
    - [[-1, 16], 1, Concat, [1]]
    - [-1, 1, ELAN, [256, 128, 256, [4, 3, 2, 1]]]  # 24: M4
    - [-1, 1, PoolAndStride, [256]]
    - [[-1, 11], 1, Concat, [1]]
    - [-1, 1, ELAN, [512, 256, 512, [4, 3, 2, 1]]]  # 27: M5
    - [21, 1, RepConv, [256]]
    - [24, 1, RepConv, [512]]
    - [27, 1, RepConv, [1024]]
    - [[-3, -2, -1], 1, IDetect, []]
