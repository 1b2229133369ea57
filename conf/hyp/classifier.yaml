# Darknet-19's, for pretraining a backbone.
defaults: [yolov3, _self_]
lr0: ${when:${weights},0.001,0.1}
lrf: 0
schedule: polynomial
nominal_batch_size: 128
multi_scale: false
translate: 0.1
