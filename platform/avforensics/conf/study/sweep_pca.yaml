# @package _global_
defaults:
  - override /method: sync_anomaly
  - override /encoder: none

output: outputs/sweep_pca
method: {features: activations, mismatch: 0}
study:
  _target_: avforensics.studies.sweep_pca.SweepPca
  components: [11, 31, 32, 64, 128, 256, 512]
  seeds: 1
