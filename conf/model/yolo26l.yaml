defaults: [yolo26n, _self_]
name: yolo26l
depth: 1.0
width: 1.0
channels: [64, 128, 256, 512, 512]
block: {fine: c3k, neck: c3k}
