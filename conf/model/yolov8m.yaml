defaults: [yolov8n, _self_]
name: yolov8m
depth: 0.67
width: 0.75
channels: [64, 128, 256, 512, 768]
