# Anchors, BatchNorm, and a passthrough that brings finer detail to the one grid.
defaults: [layout/darknet@_here_, _self_]
name: yolov2
anchors:
  - [18.3274, 21.6763, 59.9827, 66.001, 106.8298, 175.1789, 252.2502, 112.889, 312.6566, 293.385]
readout: softmax
box_loss: offset
objectness_loss: {_target_: squared_error, matched: 5.0}
class_loss: cross_entropy
background: {_target_: not_overlapping, iou: 0.6}
extra_losses: {prior: prior}
gains: {box: 1.0, obj: 1.0, cls: 1.0}
recipe: yolov2
image_size: 608
layers:
  backbone:
    # Darknet-19
    - [-1, 1, Conv, [32, 3]]
    - [-1, 1, MP, []]
    - [-1, 1, Conv, [64, 3]]
    - [-1, 1, MP, []]
    - [-1, 1, Conv, [128, 3]]
    - [-1, 1, Alternating, [64, 2]]
    - [-1, 1, MP, []]
    - [-1, 1, Conv, [256, 3]]
    - [-1, 1, Alternating, [128, 2]]
    - [-1, 1, MP, []]
    - [-1, 1, Conv, [512, 3]]
    - [-1, 1, Alternating, [256, 4]]  # 11: stride 16
    - [-1, 1, MP, []]
    - [-1, 1, Conv, [1024, 3]]
    - [-1, 1, Alternating, [512, 4]]
  head:
    - [-1, 1, Conv, [1024, 3]]
    - [-1, 1, Conv, [1024, 3]]  # 16: coarse
    - [11, 1, Conv, [64, 1]]
    - [-1, 1, Passthrough, []]
    - [[-1, 16], 1, Concat, [1]]
    - [-1, 1, Conv, [1024, 3]]
    - [[-1], 1, Detect, []]
