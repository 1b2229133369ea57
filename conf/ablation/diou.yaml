# @package _global_
# DIoU as the box loss.
# Against CIoU, it shows what the aspect-ratio term adds.
model:
  box_loss: diou
