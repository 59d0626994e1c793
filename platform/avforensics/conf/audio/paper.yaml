_target_: avforensics.features.pretrained.HuggingFaceSpeech
model: facebook/wav2vec2-base-960h
version: main
root: null
bf16: false  # it would round the waveform to 8 bits, to speed up a small part of the work
layer: 1  # the later ones were tuned to letters, and show a forgery less
window_s: 20.0
context_s: 2.0
