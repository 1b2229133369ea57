defaults: [yolov5l, layout/v5@_here_, _self_]
name: yolov5l_v5
