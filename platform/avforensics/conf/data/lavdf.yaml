_target_: avforensics.datasets.lavdf.LavDf
root: ???
