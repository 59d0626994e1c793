_target_: avforensics.datasets.demo.Demo
root: ${cache}/demo
n_clips: 480
seed: 0
