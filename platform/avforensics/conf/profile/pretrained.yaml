# The default for real data.
defaults: [cpu, _self_]

name: pretrained
speech_model: openai/whisper-tiny
