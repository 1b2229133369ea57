defaults: [yolov3, _self_]
autoanchor: ${when:${weights},auto,always}
anchor_fit: iou_kmeans
