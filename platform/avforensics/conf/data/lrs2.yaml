_target_: avforensics.datasets.speech.Lrs2
root: ???
pretrain: true
