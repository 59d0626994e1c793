# @package _global_
defaults:
  - override /method: sync_anomaly

output: outputs/localize_frames
study:
  _target_: avforensics.studies.localize_frames.LocalizeFrames
  frames: 5
  top_k: 5
  split: test
