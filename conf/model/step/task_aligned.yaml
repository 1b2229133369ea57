# This is what ablation=task_aligned sets, and explains.
head: {_target_: distance}
assigner: {_target_: task_aligned}
class_loss: {_target_: bce, learns_quality: true}
loss: {_target_: task_aligned}
gains: {box: 7.5, cls: 0.5}
postprocessor: {_target_: nms, default_iou: 0.7}
