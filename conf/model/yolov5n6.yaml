defaults: [yolov5n, layout/p6@_here_, _self_]
name: yolov5n6
