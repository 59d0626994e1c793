_target_: avforensics.datasets.av_deepfake1m.AvDeepfake1M
root: ???
test: test # unlabelled; val tests on the labelled validation part and cuts dev out of train
