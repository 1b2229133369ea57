defaults: [yolov5nu, _self_]
name: yolov5mu
depth: 0.67
width: 0.75
