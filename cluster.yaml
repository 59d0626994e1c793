# An autoscaling Ray cluster on AWS: `ray up cluster.yaml`, from the repository root. See docs/cluster.md.
# Replace YOUR_BUCKET, YOUR_IMAGE and YOUR_INSTANCE_PROFILE, and check the region and the limits.
cluster_name: avforensics
auth_mode: token
max_workers: 18
upscaling_speed: 4.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # a stopped node's disk still costs

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # runs the driver and Ray itself, and no task
    node_config: &node
      InstanceType: r6i.2xlarge
      ImageId: YOUR_IMAGE # Ubuntu 22.04 or later, with an NVIDIA driver
      IamInstanceProfile: {Name: YOUR_INSTANCE_PROFILE}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}]
  decode:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 32}
    node_config:
      <<: *node
      InstanceType: c6a.8xlarge
      InstanceMarketOptions: {MarketType: spot}
  gpu_spot:
    priority: 1
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, GPU: 1}
    node_config:
      <<: *node
      InstanceType: g6.4xlarge
      InstanceMarketOptions: {MarketType: spot}
  gpu: # for when there is no spot capacity
    min_workers: 0
    max_workers: 2
    resources: {CPU: 16, GPU: 1}
    node_config:
      <<: *node
      InstanceType: g6.4xlarge

file_mounts:
  ~/avforensics: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [".gitignore"]

# The same pinned Python and packages on every node.
setup_commands:
  - test -x ~/.local/bin/uv || python3 -m pip install --user uv
  - test -d ~/venv || ~/.local/bin/uv venv --python 3.11 ~/venv
  - cd ~/avforensics && ~/.local/bin/uv pip install --python ~/venv --compile-bytecode
    --constraint constraints.txt --editable '.[pretrained,search]' boto3
  - echo 'export PATH=~/venv/bin:$PATH RAY_USAGE_STATS_ENABLED=0 AVFORENSICS_CACHE=s3://YOUR_BUCKET/cache
    RAY_idle_worker_killing_time_threshold_ms=60000' > ~/.avforensics_env
  - grep -q avforensics_env ~/.bashrc || echo '. ~/.avforensics_env' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

# The dashboard can run code, so it listens on the head's loopback address, for `ray dashboard`'s tunnel.
head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
