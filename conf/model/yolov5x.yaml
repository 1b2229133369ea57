name: yolov5x
depth: 1.33
width: 1.25
