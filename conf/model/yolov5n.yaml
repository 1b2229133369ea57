name: yolov5n
depth: 0.33
width: 0.25
