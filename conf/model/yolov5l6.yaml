defaults: [yolov5l, layout/p6@_here_, _self_]
name: yolov5l6
