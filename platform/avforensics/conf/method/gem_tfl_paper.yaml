# GEM-TFL with every choice as published.
defaults: [gem_tfl, _self_]

enhancement: {layers: 1, local: false}
schedule: {epochs: 50, batch_size: 128, lr: 2e-4, warmup: 0.2, weight_decay: 0.01}
pooling: {kind: top_k}
real_frames: 0.0
tcr: {solver: ips}
phase2:
  schedule: {epochs: 50, batch_size: 128, lr: 2e-4, warmup: 0.2, weight_decay: 0.01}
  layers: 1
