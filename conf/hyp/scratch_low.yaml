# v6.1's recipe for yolov5n and yolov5s: little augmentation.
schedule: linear
lrf: 0.01
