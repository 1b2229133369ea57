# @package _global_
# No mirroring.
# For objects that have a left and a right, such as text.
hyp: {fliplr: 0.0, flipud: 0.0}
