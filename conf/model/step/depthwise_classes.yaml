# This is what ablation=depthwise_classes sets, and explains.
head: {depthwise_classes: true}
