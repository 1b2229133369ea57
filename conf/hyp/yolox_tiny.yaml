defaults: [yolox, _self_]
mixup: 0
scale: 0.5
multi_scale_range: [0.76, 1.54]
