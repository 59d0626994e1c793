_target_: extension.LinearProbe
epochs: 20
