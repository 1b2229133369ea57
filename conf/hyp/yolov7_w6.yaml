defaults: [yolov7, _self_]
lrf: 0.2
