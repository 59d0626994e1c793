# @package _global_
defaults:
  - override /method: gem_tfl

output: outputs/sweep_ema
study:
  _target_: avforensics.studies.sweep_ema.SweepEma
  deltas: [0, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1]
  betas: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
  grid: false
  seeds: 1
