# @package _global_
# Pastes half of the objects again, mirrored. It needs polygons.
# More objects in an image, in new surroundings.
hyp:
  copy_paste: 0.5
