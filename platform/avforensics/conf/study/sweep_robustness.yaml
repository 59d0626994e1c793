# @package _global_
defaults:
  - override /method: sync_anomaly

output: outputs/sweep_robustness
study:
  _target_: avforensics.studies.sweep_robustness.SweepRobustness
  runs: []
  corruptions: [saturation, contrast, blocks, noise, blur, pixelate, compression, jpeg]
  levels: [1, 2, 3, 4, 5]
  snrs_db: [40, 30, 20, 10, 0]
  split: test
