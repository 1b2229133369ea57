"""Augmentation has three steps: draw a plan (`plan`), move the labels by it (`labels`), and render it (`render`).

The last step can also be left to the GPU: `orders` describes a batch to it, and `device` renders the batch there.
"""
