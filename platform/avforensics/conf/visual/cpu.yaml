_target_: avforensics.features.pixels.Pixels
height: 48
width: 64
box: [0.25, 0.52, 0.75, 0.895]
grey: true
stored: true
