# @package _global_
defaults:
  - override /method: sync_anomaly
  - override /encoder: none

output: outputs/ablate_features
study:
  _target_: avforensics.studies.ablate_features.AblateFeatures
  features: [discrete, distribution, bce, raster, activations, combined]
  mismatches: [0.5, 0.8, 1]
  seeds: 1
