# The default for real data.
defaults: [cpu, _self_]

name: pretrained
