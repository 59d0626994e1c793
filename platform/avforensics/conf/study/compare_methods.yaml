# @package _global_
output: outputs/compare_methods
study:
  _target_: avforensics.studies.compare_methods.CompareMethods
  methods: [sync_anomaly, gem_tfl, fused, supervised]
  seeds: 1
