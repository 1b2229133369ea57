# @package _global_
# DropPath: each residual unit is skipped for some images.
# Trains the network at many depths at once.
model:
  residual: drop_path
