defaults: [yolox_s, _self_]
name: yolox_m
depth: 0.67
width: 0.75
