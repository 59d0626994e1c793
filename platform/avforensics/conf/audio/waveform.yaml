_target_: avforensics.features.waveform.Waveform
