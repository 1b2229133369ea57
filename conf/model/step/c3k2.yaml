# This is what ablation=c3k2 sets, and explains.
block: {_target_: c3k2}
backbone: yolo11
repeats: [2, 2, 2, 2]
neck_repeats: 2
