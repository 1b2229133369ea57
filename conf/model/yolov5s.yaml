# v6, as `ModelSpec` in yolov5_lit/models/spec.py lays it out.
name: yolov5s
depth: 0.33
width: 0.5
