# @package _global_
# No mosaic in the last tenth of the epochs.
# Ends the run on images that look like the real ones, as YOLOX does.
hyp:
  close_mosaic: 0.1
