defaults: [yolov2_tiny, _self_]
name: yolov2_tiny_voc
anchors:
  - [34.56, 38.08, 109.44, 141.12, 212.16, 364.16, 301.44, 163.52, 531.84, 336.64]
gains: {gr: 1.0}
layers:
  head:
    - [-1, 1, Conv, [1024, 3]]
    - [[-1], 1, Detect, []]
