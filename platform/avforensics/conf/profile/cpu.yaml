gem_tfl:
  width: 64
  heads: 2
  phase1: {epochs: 10, batch_size: 16, lr: 2e-3}
  phase2: {epochs: 10, batch_size: 16, lr: 2e-3}
