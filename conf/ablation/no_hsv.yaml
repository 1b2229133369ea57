# @package _global_
# No random hue, saturation or brightness.
# Worth trying where colour tells the classes apart.
hyp: {hsv_h: 0.0, hsv_s: 0.0, hsv_v: 0.0}
