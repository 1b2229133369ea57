# @package _global_
# Squared error of the centre and the log size in place of CIoU.
# The box loss before IoU losses, which treats the four numbers as unrelated.
model:
  box_loss: squared_error
