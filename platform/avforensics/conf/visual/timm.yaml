_target_: avforensics.features.pretrained.TimmImages
model: timm/resnet18.a1_in1k
version: main
root: null
bf16: true
size: 224
box: [0.0, 0.0, 1.0, 1.0]
