defaults:
  - val_schema
  - _self_
  - data: null
  - ablation: null

trainer:
  precision: auto
