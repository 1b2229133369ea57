defaults: [yolov7, _self_]
lrf: 0.01
translate: 0.1
scale: 0.5
mixup: 0.05
copy_paste: 0.05
