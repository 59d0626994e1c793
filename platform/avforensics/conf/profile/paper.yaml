name: paper
speech_model: openai/whisper-tiny
gem_tfl:
  width: 512
  heads: 8
  phase1: {epochs: 50, batch_size: 128, lr: 2e-4}
  phase2: {epochs: 50, batch_size: 128, lr: 2e-4}
sync_anomaly:
  network: {kind: paper, width: 512}
  curriculum: {first_share: 0.2, windows: [1, 4], keep_other_videos: false}
  sync: {epochs: 50, batch_size: 40, lr: 1e-4, weight_decay: 0.0, crop_frames: 35}
  forecast: {width: 256, heads: 16, epochs: 50}
supervised: {epochs: 50, batch_size: 128, lr: 2e-4}
fused: {width: 256, epochs: 50, batch_size: 128, lr: 1e-3}
