name: cpu
speech_model: null
gem_tfl:
  width: 64
  heads: 2
  phase1: {epochs: 10, batch_size: 16, lr: 2e-3}
  phase2: {epochs: 10, batch_size: 16, lr: 2e-3}
sync_anomaly:
  network: {kind: small, width: 256}
  curriculum: {first_share: 0.1, windows: [48, 48], keep_other_videos: true}
  sync: {epochs: 120, batch_size: 16, lr: 4e-3, weight_decay: 0.1, crop_frames: 48}
  forecast: {width: 64, heads: 4, epochs: 6}
supervised: {epochs: 28, batch_size: 16, lr: 2e-3}
fused: {width: 64, epochs: 6, batch_size: 6, lr: 3e-3}
