defaults: [sync_cpu]
