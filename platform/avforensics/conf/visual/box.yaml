# A smaller box that does not follow the face: quicker, and enough for studio crops that are framed alike.
_target_: avforensics.features.pixels.Pixels
height: 48
width: 64
box: [0.25, 0.52, 0.75, 0.895]
faces: find
grey: true
stored: true
