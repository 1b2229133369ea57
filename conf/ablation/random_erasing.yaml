# @package _global_
# Random erasing: one rectangle of noise.
# Like CutOut, in any shape and with no flat colour to recognise.
hyp:
  occlusion: {_target_: Erasing, scale: [0.02, 0.2], fill: random, p: 0.5}
