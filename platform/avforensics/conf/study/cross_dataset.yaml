# @package _global_
defaults:
  - override /method: sync_anomaly

output: outputs/cross_dataset
study:
  _target_: avforensics.studies.cross_dataset.CrossDataset
  targets: # such as [{data: fakeavceleb, root: DIR}, {data: lavdf, root: DIR, name: mine}]
    - {data: demo, name: other faces, seed: 1, n_clips: 120}
  split: test
