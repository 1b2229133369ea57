# @package _global_
# A target's sides may differ from its anchor's by a factor of 2.5, not 4.
# Fewer but easier matches. Sweep hyp.anchor_t for other values.
hyp:
  anchor_t: 2.5
