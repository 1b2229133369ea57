defaults: [yolov5nu, _self_]
name: yolov5xu
depth: 1.33
width: 1.25
