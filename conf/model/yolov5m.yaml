name: yolov5m
depth: 0.67
width: 0.75
