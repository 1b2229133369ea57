defaults: [yolov5x, layout/p6@_here_, _self_]
name: yolov5x6
