# Fast YOLO: nine convolutions, and a narrow linear layer before the wide one.
defaults: [yolov1, _self_]
name: yolov1_fast
head: {_target_: dense, linear: 256}
layers:
  backbone:
    - [-1, 1, Signed, []]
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
    - [-1, 1, MP, []]
    - [-1, 1, Conv, [1024, 3]]
  head:
    - [-1, 1, Conv, [1024, 3]]
    - [-1, 1, Conv, [1024, 3]]
    - [[-1], 1, Detect, []]
