defaults: [yolov5s, layout/v5@_here_, _self_]
name: yolov5s_v5
