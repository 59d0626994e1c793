_target_: avforensics.features.imported.Imported
root: ???
fps: null
suffix: .npy
array: features
