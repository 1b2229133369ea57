defaults: [yolov2, _self_]
name: yolov2_tiny
gains: {gr: 0.0}
image_size: 416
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
    - [-1, 1, Conv, [256, 3]]
    - [-1, 1, MP, []]
    - [-1, 1, Conv, [512, 3]]
    - [-1, 1, SamePool, []]
    - [-1, 1, Conv, [1024, 3]]
  head:
    - [-1, 1, Conv, [512, 3]]
    - [[-1], 1, Detect, []]
