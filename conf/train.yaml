# Later entries win, and the command line wins over all. `yolov5-lit train --cfg job` prints every setting.
defaults:
  - train_schema
  - _self_
  - model: yolov5s
  - hyp: scratch
  - data: null
  - logger: null
  - experiment: null
  - debug: null
  - ablation: null

trainer:
  max_epochs: ${when:${data.path},100,10}  # the built-in shapes are for a quick look
  precision: auto
