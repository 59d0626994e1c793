_target_: avforensics.datasets.speech.VoxCeleb2
root: ???
exclude: null # a forgery corpus's metadata file, whose speakers are left out
