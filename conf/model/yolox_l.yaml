defaults: [yolox_s, _self_]
name: yolox_l
depth: 1.0
width: 1.0
