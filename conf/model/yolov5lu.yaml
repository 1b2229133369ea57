defaults: [yolov5nu, _self_]
name: yolov5lu
depth: 1.0
width: 1.0
