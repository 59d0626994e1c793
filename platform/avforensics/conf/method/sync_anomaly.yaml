# @package _global_
defaults:
  - _self_
  - override /visual: sync_${profile}
  - override /audio: sync_${profile}

method:
  _target_: avforensics.methods.sync_anomaly.SyncAnomaly
  sync:
    network:
      kind: ${profile.sync_anomaly.network.kind}
      width: ${profile.sync_anomaly.network.width}
    curriculum:
      first_share: ${profile.sync_anomaly.curriculum.first_share}
      windows: ${profile.sync_anomaly.curriculum.windows}
      keep_other_videos: ${profile.sync_anomaly.curriculum.keep_other_videos}
    schedule:
      epochs: ${profile.sync_anomaly.sync.epochs}
      batch_size: ${profile.sync_anomaly.sync.batch_size}
      lr: ${profile.sync_anomaly.sync.lr}
      warmup: 0.05
      weight_decay: ${profile.sync_anomaly.sync.weight_decay}
      crop_frames: ${profile.sync_anomaly.sync.crop_frames}
  features: distribution # or discrete, bce, raster, activations, combined
  components: 32 # D, for activations and combined
  forecast:
    width: ${profile.sync_anomaly.forecast.width}
    heads: ${profile.sync_anomaly.forecast.heads}
    layers: 2
    dropout: 0.1
    score: kl # or nll
    schedule:
      epochs: ${profile.sync_anomaly.forecast.epochs}
      batch_size: 16
      lr: 1e-3
      warmup: 0.1
      weight_decay: 1e-6
      crop_frames: 50 # also the longest context
  mismatch: 0.8 # the share of the evidence that comes straight from the sync model; 0 is the paper's
  activation_share: 0.5 # of the forecasts' evidence, for combined
