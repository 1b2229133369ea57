defaults: [yolov5x, layout/v5@_here_, _self_]
name: yolov5x_v5
