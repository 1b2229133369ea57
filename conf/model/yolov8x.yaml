defaults: [yolov8n, _self_]
name: yolov8x
depth: 1.0
width: 1.25
channels: [64, 128, 256, 512, 512]
