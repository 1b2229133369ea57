defaults: [yolo26n, _self_]
name: yolo26x
depth: 1.0
width: 1.5
channels: [64, 128, 256, 512, 512]
block: {fine: c3k, neck: c3k}
