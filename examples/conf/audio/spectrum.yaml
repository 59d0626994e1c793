_target_: extension.Spectrum
bands: 32
