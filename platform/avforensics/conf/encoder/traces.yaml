# @package _global_
# For sync_anomaly: the edit encoder's own scores join the evidence of synchrony.
defaults: [edits, _self_]

method:
  traces: 0.8
  encoder:
    schedule: {epochs: 16}
