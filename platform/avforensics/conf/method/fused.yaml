# @package _global_
defaults:
  - _self_
  - override /visual: cpu
  - override /audio: waveform

method:
  _target_: avforensics.methods.fused.Fused
  width: ${profile.fused.width}
  schedule:
    epochs: ${profile.fused.epochs}
    batch_size: ${profile.fused.batch_size}
    lr: ${profile.fused.lr}
    warmup: 0.08
    weight_decay: 0.05
  edits:
    share: 0.9
    min_frames: 4
    max_frames: 18
    without: []
  degraded: 0.35
  retimed: 0.4
  sync_weight: 0.5
  levels: 4
