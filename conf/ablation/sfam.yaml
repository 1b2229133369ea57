# @package _global_
# SFAM after PAN.
# Each level joins its map from the backbone with that from the neck, under channel gates.
model:
  neck: sfam
