"""Augmentation in three steps: draw a plan (`plan`), move the labels by it (`labels`), render it once (`render`)."""
