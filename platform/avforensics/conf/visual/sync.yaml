_target_: avforensics.features.sync.SyncVisual
run: ??? # a run of method=sync_anomaly
