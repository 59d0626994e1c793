_target_: avforensics.features.pretrained.HuggingFaceImages
model: facebook/dinov2-small
version: main
root: null
bf16: true
size: 224
box: [0.0, 0.0, 1.0, 1.0]
