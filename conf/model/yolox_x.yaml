defaults: [yolox_s, _self_]
name: yolox_x
depth: 1.33
width: 1.25
