# yolov5-lit ablate study=benchmarks/studies/bccd.yaml data.path=../shared/data/bccd parallel=2
settings: [
  model=yolov5n, hyp=fast, data.image_size=320, trainer.max_epochs=10,
  hyp.tuned_steps=null, hyp.lr0=0.01, hyp.momentum=0.9, hyp.decay_fraction=0.6,
  hyp.close_mosaic=0.2, hyp.scale=0.5,
  hyp.hsv_s=0.7, hyp.hsv_v=0.4, hyp.batch_norm_images=0,
]
seeds: [0, 1, 2, 3, 4]
variants:
  # Controls: two that compute the baseline's function, and one that is crippled.
  - spp
  - focus
  - freeze_backbone
  # Questions.
  - fpn_only
  - centre_cell
  - no_mosaic
  # These only re-score the baseline's weights.
  - merge_nms
  - agnostic_nms
  - square_letterbox
