# @package _global_
# Spatial dropout on the backbone's maps.
# Drops whole channels.
model:
  dropout: spatial
