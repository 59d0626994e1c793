defaults:
  - _self_
  - data: demo
  - profile: cpu # for generated clips; real data gets `pretrained`
  - visual: ${profile}
  - audio: ${profile}
  - method: fused
  - encoder: null # on real data, `edits` for gem_tfl and `traces` for sync_anomaly
  - study: null

output: outputs/run
also: [] # further data sets whose train splits join the training: paths, or such as {data: lrs3, root: DIR}
real: [] # likewise, folders in which every clip is real
init: null # a run whose weights the training starts from
cache: ${oc.env:AVFORENSICS_CACHE,'~/.cache/avforensics'}
seed: 0
subset: null
split_seed: 0
leave_out: []
protocol: weak
faces: auto # or fixed, find, track, align: see docs/faces.md
face_model: null # a YuNet ONNX file, or builtin

cluster:
  address: null
  workers: 1
  cpus: null
  gpus: null
  retries: 3
  checkpoint_every_s: 60
  held_mb: 1024
