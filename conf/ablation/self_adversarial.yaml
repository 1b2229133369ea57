# @package _global_
# Half of the batches are first changed so as to hide their objects from the network.
# Self-adversarial training, at the price of one more pass.
hyp:
  self_adversarial: 0.02
