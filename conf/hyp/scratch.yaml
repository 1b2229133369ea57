# v6.0's recipe for training from scratch. Its values are the defaults of `Optimisation`, `LossSettings` and
# `Augmentation`; the other recipes list what differs. `yolov5-lit train --cfg job` prints them all.
schedule: cosine
