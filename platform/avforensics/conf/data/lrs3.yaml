_target_: avforensics.datasets.speech.Lrs3
root: ???
pretrain: true
