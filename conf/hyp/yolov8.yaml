# The one published recipe of YOLOv5u, YOLOv8, YOLO11 and YOLO26.
defaults: [scratch_low, _self_]
optimizer: auto  # MuSGD at lr0 for more than 10,000 steps; otherwise AdamW at lr0 / (4 + classes)
warmup_min_batches: 0
warmup_spares_last_epoch: true
warmup_bias_lr: 0
close_mosaic_epochs: 10
shift_hue: true
own_image_first: true
autoanchor: never
