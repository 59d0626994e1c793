_target_: avforensics.methods.supervised.Supervised
enhancement:
  width: ${profile.gem_tfl.width}
  heads: ${profile.gem_tfl.heads}
  layers: 0
  local: true
schedule:
  epochs: ${profile.supervised.epochs}
  batch_size: ${profile.supervised.batch_size}
  lr: ${profile.supervised.lr}
  warmup: 0.1
  weight_decay: 0.05
levels: 4
