# This is what ablation=c2f sets, and explains.
stem: {_target_: conv, kernel: 3}
block: {_target_: c2f}
repeats: [3, 6, 6, 3]
neck_reduces: false
