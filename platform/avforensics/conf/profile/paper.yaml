gem_tfl:
  width: 512
  heads: 8
  phase1: {epochs: 50, batch_size: 128, lr: 2e-4}
  phase2: {epochs: 50, batch_size: 128, lr: 2e-4}
