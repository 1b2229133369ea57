defaults: [yolox_s, _self_]
name: yolox_nano
depth: 0.33
width: 0.25
separable: true
recipe: yolox_nano
image_size: 416
