defaults: [yolov5m, layout/v5@_here_, _self_]
name: yolov5m_v5
