defaults: [yolov5s, layout/p6@_here_, _self_]
name: yolov5s6
