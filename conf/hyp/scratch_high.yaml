# v6.1's recipe for yolov5m, l and x: large models need more augmentation.
defaults: [scratch_med, _self_]
copy_paste: 0.1
