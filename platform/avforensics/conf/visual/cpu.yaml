# The lower face, upright and at a fixed scale.
_target_: avforensics.features.pixels.Pixels
height: 64
width: 80
box: [0.2, 0.45, 0.8, 0.93]
faces: align
grey: true
stored: true
