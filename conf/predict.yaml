defaults:
  - predict_schema
  - _self_
  - ablation: null
