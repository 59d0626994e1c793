# @package _global_
# `fused`'s network, trained on edits of the real training clips, gives the method its features.
defaults:
  - _self_
  - override /audio: waveform

method:
  encoder:
    width: ${profile.fused.width}
    speech:
      model: ${profile.speech_model}
    schedule:
      epochs: ${profile.fused.epochs}
      batch_size: ${profile.fused.batch_size}
      lr: ${profile.fused.lr}
      warmup: 0.08
      weight_decay: 0.05
