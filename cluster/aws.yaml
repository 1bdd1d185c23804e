# A Ray cluster on AWS: an on-demand head for the driver and a server, and spot workers that come and go.
# This file passes Ray's schema and has never been run on AWS. See docs/cluster.md.
#
# Fill in the values marked REPLACE. Then, from the root of the checkout:
#   pip wheel --no-deps -w dist .
#   ray up cluster/aws.yaml
cluster_name: raysgns
auth_mode: token
max_workers: 20
upscaling_speed: 16 # ask for all of a run's nodes at once
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a # one zone, because traffic between zones is charged for
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # no worker runs here
    labels: {ray.io/market-type: on-demand}
    node_config: &steady
      InstanceType: r7i.2xlarge
      ImageId: &image REPLACE # Ubuntu 24.04 for x86-64, in this region
      IamInstanceProfile: {Name: REPLACE} # may use the buckets, start and end instances, and pass the workers' role
      BlockDeviceMappings: &disks
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}
  server:
    min_workers: 0 # one for each server but the first: servers spread only over nodes that are up
    max_workers: 4
    resources: {CPU: 0}
    labels: {ray.io/market-type: on-demand}
    node_config:
      <<: *steady
      IamInstanceProfile: &worker_role {Name: REPLACE} # may use the buckets
  worker:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 16}
    labels: {ray.io/market-type: spot} # keeps servers away; the launcher does not set it
    node_config:
      InstanceType: c7i.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: *worker_role
      BlockDeviceMappings: *disks

file_mounts:
  ~/raysgns-node/dist: ./dist
  ~/raysgns-node/install.sh: ./cluster/install.sh
setup_commands:
  # A new machine may still be running its own first update.
  - cloud-init status --wait >/dev/null; sudo apt-get update -q
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -qy python3-venv
  - bash ~/raysgns-node/install.sh s3
head_setup_commands:
  # s3fs has settled botocore's version. Asked for any boto3, pip would try one after another for minutes.
  - >-
    cd ~/raysgns-node/venv/bin &&
    ./python -m pip install --quiet "boto3==$(./python -c 'import botocore; print(botocore.__version__)')"

# `ray job stop` would allow a run only 3 s to write its checkpoint.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; export RAY_JOB_STOP_WAIT_TIME_S=600;
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --metrics-export-port=8080
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; export RAY_JOB_STOP_WAIT_TIME_S=600;
    ray start --address=$RAY_HEAD_IP:6379 --metrics-export-port=8080
