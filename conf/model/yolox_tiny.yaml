defaults: [yolox_s, _self_]
name: yolox_tiny
depth: 0.33
width: 0.375
recipe: yolox_tiny
image_size: 416
