# @package _global_
# No NMS: a model with a one-to-one branch, such as YOLO26, gives that branch's most confident predictions.
# It is simpler to deploy, and usually a little less accurate.
nms:
  kind: none
