defaults:
  - _self_
  - data: demo
  - profile: cpu
  - visual: ${profile}
  - audio: ${profile}
  - method: fused
  - study: null

output: outputs/run
cache: ${oc.env:AVFORENSICS_CACHE,'~/.cache/avforensics'}
seed: 0
subset: null
split_seed: 0
leave_out: []
protocol: weak
faces: auto # or fixed, find, track, align: see docs/scan.md
face_model: null # a YuNet ONNX file, or builtin

cluster:
  address: null
  workers: 1
  cpus: null
  gpus: null
  retries: 3
  checkpoint_every_s: 60
  held_mb: 1024
