defaults: [yolov3, _self_]
name: yolov3_spp
image_size: 608
layers:
  head:
    - [-1, 1, Alternating, [512, 3]]
    - [-1, 1, Pyramid, []]
    - [-1, 1, Alternating, [512, 3]]
    - [-1, 1, Conv, [1024, 3]]  # 14: stride 32
    - [-2, 1, Conv, [256, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [[-1, 8], 1, Concat, [1]]
    - [-1, 1, Alternating, [256, 5]]
    - [-1, 1, Conv, [512, 3]]  # 19: stride 16
    - [-2, 1, Conv, [128, 1]]
    - [-1, 1, nn.Upsample, [null, 2, nearest]]
    - [[-1, 6], 1, Concat, [1]]
    - [-1, 1, Alternating, [128, 5]]
    - [-1, 1, Conv, [256, 3]]  # 24: stride 8
    - [[24, 19, 14], 1, Detect, []]
