# @package _global_
defaults:
  - override /method: gem_tfl

output: outputs/ablate_gem
study:
  _target_: avforensics.studies.ablate_gem.AblateGem
  attributes: [1, 2, 3, 5]
  inits: [uniform, random, gaussian]
  phase2: false
  seeds: 1
