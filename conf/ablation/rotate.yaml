# @package _global_
# Adds turns of up to 10 degrees and a shear of up to 2.
# More variety, but looser boxes unless there are polygons.
hyp: {degrees: 10.0, shear: 2.0}
