_target_: avforensics.methods.gem_tfl.GemTfl
enhancement:
  width: ${profile.gem_tfl.width}
  heads: ${profile.gem_tfl.heads}
  layers: 0
  local: true
schedule:
  epochs: ${profile.gem_tfl.phase1.epochs}
  batch_size: ${profile.gem_tfl.phase1.batch_size}
  lr: ${profile.gem_tfl.phase1.lr}
  warmup: 0.1
  weight_decay: 0.05
pooling: {kind: window, frames: 7}
real_frames: 1.0
lad:
  enabled: true
  attributes: 3
  delta: 1e-4
  init: uniform
  temperature: 2.0
  nll_weight: 0.8
  entropy_weight: 0.5
tcr: {enabled: true, solver: ips, attended: 0.5}
thresholds: [0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
gpr: {enabled: true, beta: 0.7, other_attribute: 0.5}
phase2:
  enabled: true
  schedule:
    epochs: ${profile.gem_tfl.phase2.epochs}
    batch_size: ${profile.gem_tfl.phase2.batch_size}
    lr: ${profile.gem_tfl.phase2.lr}
    warmup: 0.1
    weight_decay: 0.05
  layers: 0
  levels: 4
  reuse_embedding: false
