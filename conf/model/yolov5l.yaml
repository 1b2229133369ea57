name: yolov5l
depth: 1.0
width: 1.0
