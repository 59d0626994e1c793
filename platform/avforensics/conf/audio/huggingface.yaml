_target_: avforensics.features.pretrained.HuggingFaceSpeech
model: openai/whisper-tiny
version: main
root: null
bf16: true
layer: null
window_s: 20.0
context_s: 2.0
