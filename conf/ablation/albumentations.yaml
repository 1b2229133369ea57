# @package _global_
# An example of a pipeline from albumentations; copy this file to write your own.
# Spatial transforms move the boxes too.
hyp:
  albumentations:
    - {_target_: RandomRotate90, p: 0.5}
    - _target_: OneOf
      p: 0.3
      transforms:
        - {_target_: MotionBlur}
        - {_target_: RandomBrightnessContrast}
