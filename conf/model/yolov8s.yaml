defaults: [yolov8n, _self_]
name: yolov8s
depth: 0.33
width: 0.5
