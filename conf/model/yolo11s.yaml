defaults: [yolo11n, _self_]
name: yolo11s
depth: 0.5
width: 0.5
