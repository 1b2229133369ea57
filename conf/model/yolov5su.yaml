defaults: [yolov5nu, _self_]
name: yolov5su
depth: 0.33
width: 0.5
