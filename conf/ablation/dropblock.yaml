# @package _global_
# DropBlock on the backbone's maps.
# Drops whole patches, since neighbours would stand in for a single position.
model:
  dropout: block
