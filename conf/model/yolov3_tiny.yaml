defaults: [yolov3, _self_]
name: yolov3_tiny
anchors:
  - [10, 14, 23, 27, 37, 58]
  - [81, 82, 135, 169, 344, 319]
layers:
  backbone:
    - [-1, 1, Conv, [16, 3]]
    - [-1, 1, MP, []]
    - [-1, 1, Conv, [32, 3]]
    - [-1, 1, MP, []]
    - [-1, 1, Conv, [64, 3]]
    - [-1, 1, MP, []]
    - [-1, 1, Conv, [128, 3]]
    - [-1, 1, MP, []]
    - [-1, 1, Conv, [256, 3]]  # 8: stride 16
    - [-1, 1, MP, []]
    - [-1, 1, Conv, [512, 3]]
    - [-1, 1, SamePool, []]
    - [-1, 1, Conv, [1024, 3]]
  head:
    - [-1, 1, Conv, [256, 1]]
    - [-1, 1, Conv, [512, 3]]  # 14: stride 32
    - [-2, 1, Conv, [128, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [[-1, 8], 1, Concat, [1]]
    - [-1, 1, Conv, [256, 3]]
    - [[-1, 14], 1, Detect, []]
