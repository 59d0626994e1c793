_target_: avforensics.features.pretrained.HuggingFaceImages
model: microsoft/resnet-50
version: main
root: null
bf16: true
size: 224
box: [0.0, 0.0, 1.0, 1.0]
