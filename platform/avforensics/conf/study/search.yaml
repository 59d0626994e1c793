# @package _global_
output: outputs/search
study:
  _target_: avforensics.studies.search.SearchStudy
  space: # any dotted keys, each with `values`, or with `low`, `high` and perhaps `log`
    - {key: method.schedule.lr, low: 3e-4, high: 1e-2, log: true}
    - {key: method.schedule.weight_decay, values: [0.01, 0.05, 0.2]}
  points: 20
  searcher: random # or optuna
  rungs: 1 # more turn on ASHA
  reduction: 3
