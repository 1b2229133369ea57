# @package _global_
# The backbone is not trained.
# Quicker fine-tuning. From scratch it cripples the model, which makes it a good control.
hyp:
  freeze: [backbone]
