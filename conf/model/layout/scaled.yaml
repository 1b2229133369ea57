# Scaled-YOLOv4: Darknet's layers, with the decoding, assignment and loss that YOLOv5 has too.
depth: 1.0
width: 1.0
activation: mish
norm: {_target_: batch, eps: 1.0e-5}
loss: {_target_: compute_loss, follows_image_size: false}
recipe: scaled_yolov4
