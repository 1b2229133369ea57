# This study asks what each step from YOLOv5 to YOLO26 is worth, in short runs on two small datasets.
# yolov5-lit ablate study=benchmarks/studies/ladder.yaml parallel=2
settings: [
  model=yolov5n, hyp=fast, data.image_size=224, trainer.max_epochs=8, trainer.check_val_every_n_epoch=8,
]
datasets:
  bccd: ../shared/data/bccd
  aquarium: ../shared/data/aquarium
design: cumulative
seeds: [0, 1, 2]
evaluate_on: unseen
variants:
  - task_aligned  # This gives yolov5nu.
  - c2f  # This gives yolov8n.
  - c3k2
  - c2psa
  - depthwise_classes  # This gives yolo11n.
  - yolo26_blocks
  - no_dfl
  - one_to_one  # This gives yolo26n.
  - no_nms  # This evaluates the same weights, so it needs no training.
