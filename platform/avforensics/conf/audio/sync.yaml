_target_: avforensics.features.sync.SyncAudio
run: ${visual.run} # a run of method=sync_anomaly
