# @package _global_
# Hide-and-seek: each patch of a grid is hidden by chance.
# Hides a little of most objects, and seldom all of one.
hyp:
  occlusion: {_target_: HideAndSeek, p: 0.5}
