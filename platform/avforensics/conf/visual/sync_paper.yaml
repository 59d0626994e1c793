# What the paper's sync model reads: whole colour frames, decoded on the fly.
_target_: avforensics.features.pixels.Pixels
height: 224
width: 224
box: [0.0, 0.0, 1.0, 1.0]
grey: false
stored: false
