# What the paper's sync model reads.
_target_: avforensics.features.log_mel.LogMel
pulses: false
