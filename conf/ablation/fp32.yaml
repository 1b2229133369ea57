# @package _global_
# Trains and scores in full precision.
# Shows whether mixed precision costs accuracy, and what it saves.
trainer:
  precision: 32-true
