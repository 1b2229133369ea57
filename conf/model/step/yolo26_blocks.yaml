# This is what ablation=yolo26_blocks sets, and explains.
block: {neck: c3k, last: attention}
pooling: residual_sppf
