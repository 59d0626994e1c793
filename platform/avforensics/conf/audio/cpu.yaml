_target_: avforensics.features.log_mel.LogMel
pulses: true
