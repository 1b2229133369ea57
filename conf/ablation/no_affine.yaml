# @package _global_
# No random zoom, shift, turn or shear.
# Shows what geometric variety is worth.
hyp: {degrees: 0.0, translate: 0.0, scale: 0.0, shear: 0.0, perspective: 0.0}
