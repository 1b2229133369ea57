defaults: [yolov8n, _self_]
name: yolov8l
depth: 1.0
width: 1.0
channels: [64, 128, 256, 512, 512]
