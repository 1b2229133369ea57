# @package _global_
# ASFF after PAN.
# Each position chooses how much to take of each level.
model:
  neck: asff
