# @package _global_
# The whole network of release v5.0.
# Shows what v6 changed, all at once.
defaults:
  - /model/layout/v5@model
