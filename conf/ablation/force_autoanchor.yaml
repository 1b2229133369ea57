# @package _global_
# Fits anchors to the data, even where COCO's reach every box.
# Shows whether well-fitting anchors matter beyond recall.
hyp:
  autoanchor: always
