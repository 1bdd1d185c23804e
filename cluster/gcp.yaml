# A Ray cluster on Google Cloud: a standard head for the driver and a server, and spot workers that come and go.
# This file passes Ray's schema and has never been run on Google Cloud. See docs/cluster.md.
#
# Fill in the values marked REPLACE. Then, from the root of the checkout:
#   pip wheel --no-deps -w dist .
#   ray up cluster/gcp.yaml
cluster_name: raysgns
auth_mode: token
max_workers: 20
upscaling_speed: 16 # ask for all of a run's nodes at once
idle_timeout_minutes: 5

provider:
  type: gcp
  project_id: REPLACE
  region: us-west1
  availability_zone: us-west1-a
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # no worker runs here
    labels: {ray.io/market-type: on-demand}
    node_config:
      machineType: n2-highmem-8
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 200
            sourceImage: projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64
  server:
    min_workers: 0 # one for each server but the first: servers spread only over nodes that are up
    max_workers: 4
    resources: {CPU: 0, memory: 45000000000}
    labels: {ray.io/market-type: on-demand}
    node_config:
      machineType: n2-highmem-8
      disks: *disks
      # The launcher makes this account and gives it to the head alone. Every node needs the buckets.
      serviceAccounts: &accounts
        - email: ray-autoscaler-sa-v1@REPLACE.iam.gserviceaccount.com # the project's id
          scopes: [https://www.googleapis.com/auth/cloud-platform]
  worker:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 16}
    labels: {ray.io/market-type: spot} # keeps servers away; the launcher does not set it
    node_config:
      machineType: n2-standard-16
      scheduling: {provisioningModel: SPOT, instanceTerminationAction: DELETE}
      disks: *disks
      serviceAccounts: *accounts

file_mounts:
  ~/raysgns-node/dist: ./dist
  ~/raysgns-node/install.sh: ./cluster/install.sh
setup_commands:
  # A new machine may still be running its own first update.
  - cloud-init status --wait >/dev/null; sudo apt-get update -q
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -qy python3-venv
  - bash ~/raysgns-node/install.sh gcs
head_setup_commands:
  - ~/raysgns-node/venv/bin/python -m pip install --quiet google-api-python-client cryptography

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
