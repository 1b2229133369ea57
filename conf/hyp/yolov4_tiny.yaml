defaults: [yolov3, _self_]
lr0: 0.00261
multi_scale: false
