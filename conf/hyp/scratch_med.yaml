# v6.1's recipe with medium augmentation.
schedule: linear
cls: 0.3
obj: 0.7
scale: 0.9
mixup: 0.1
