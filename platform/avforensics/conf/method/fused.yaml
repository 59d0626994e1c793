# @package _global_
defaults:
  - _self_
  - override /visual: cpu
  - override /audio: waveform

method:
  _target_: avforensics.methods.fused.Fused
  width: ${profile.fused.width}
  face:
    model: null # or a timm model to fine-tune, such as timm/resnet18.a1_in1k
    architecture: resnet18
    stages: 2
  speech:
    model: ${profile.speech_model}
    width: 384
    layers: 1
  segments: false # true: also learn from the train split's true segments
  schedule:
    epochs: ${profile.fused.epochs}
    batch_size: ${profile.fused.batch_size}
    lr: ${profile.fused.lr}
    warmup: 0.08
    weight_decay: 0.05
    real_first: 0.33
  edits:
    share: 0.8
    min_frames: 5
    max_frames: 25
    whole: 0.12
    without: []
  compressed: 1.0
  degraded: 0.1
  sync_weight: 0.1
