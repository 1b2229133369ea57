defaults: [yolo26n, _self_]
name: yolo26s
depth: 0.5
width: 0.5
