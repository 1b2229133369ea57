defaults: [yolox_tiny, _self_]
mosaic: 0.5
