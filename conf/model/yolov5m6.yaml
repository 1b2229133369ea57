defaults: [yolov5m, layout/p6@_here_, _self_]
name: yolov5m6
