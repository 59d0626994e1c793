_target_: avforensics.datasets.fakeavceleb.FakeAvCeleb
root: ???
face_swaps: true # false keeps only the five categories of the published protocol
