# This is what ablation=one_to_one sets, and explains.
head: {one_to_one: true}
loss: {one_to_one: true}
