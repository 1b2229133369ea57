defaults: [yolov3, _self_]
lr0: 0.0013
momentum: 0.949
mosaic: 0.5
multi_scale_range: [0.71, 1.4]
