# A sweep run by W&B's own agents: `wandb sweep conf/wandb_sweep.yaml`, then `wandb agent ID` on each machine.
# Add your data.path to the command.
method: bayes
metric: {name: best/map, goal: maximize}
parameters:
  hyp.lr0: {distribution: log_uniform_values, min: 0.001, max: 0.03}
  hyp.scale: {min: 0.1, max: 0.9}
  ablation: {values: [ciou, giou, diou]}
command:
  - ${env}
  - ${interpreter}
  - -m
  - yolov5_lit
  - train
  - model=yolov5n
  - hyp=fast
  - logger=wandb
  - ${args_no_hyphens}
