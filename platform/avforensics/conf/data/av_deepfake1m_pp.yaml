_target_: avforensics.datasets.av_deepfake1m.AvDeepfake1M
root: ???
test: testA # or testB, both unlabelled; or val
