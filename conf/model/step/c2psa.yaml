# This is what ablation=c2psa sets, and explains.
self_attention: c2psa
