# What `tune` searches unless it is given space=FILE. Each key is a setting of hyp, with a range or a list of choices.
lr0: {low: 0.001, high: 0.05, log: true}
lrf: {low: 0.005, high: 0.5, log: true}
momentum: {low: 0.7, high: 0.98}
weight_decay: {low: 0.00001, high: 0.2, log: true}
box: {low: 0.02, high: 0.2, log: true}  # times the model's own gain over YOLOv5's
cls: {low: 0.2, high: 4.0, log: true}
obj: {low: 0.2, high: 4.0, log: true}
anchor_t: {low: 2.0, high: 6.0}
hsv_s: {low: 0.0, high: 0.9}
hsv_v: {low: 0.0, high: 0.9}
translate: {low: 0.0, high: 0.5}
scale: {low: 0.0, high: 0.9}
mosaic: {low: 0.0, high: 1.0}
