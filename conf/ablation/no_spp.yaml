# @package _global_
# No pyramid pooling at the end of the backbone.
# Shows what its wide view is worth.
model:
  pooling: none
