# @package _global_
# Full rate, momentum and accumulation from the first batch.
# Shows whether the start needs protecting.
hyp: {warmup_epochs: 0.0, warmup_fraction: 0.0, warmup_min_batches: 0}
