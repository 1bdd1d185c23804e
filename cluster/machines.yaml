# A Ray cluster on your own machines. Each needs sshd on port 22, rsync, and the same Python (3.11 to 3.14) with venv.
# `ray up` stops any Ray that is running on them. See docs/cluster.md.
#
# Fill in the values marked REPLACE. Then, from the root of the checkout:
#   pip wheel --no-deps -w dist .
#   ray up cluster/machines.yaml
cluster_name: raysgns
auth_mode: token

provider:
  type: local
  head_ip: REPLACE
  worker_ips: [REPLACE]
auth:
  ssh_user: REPLACE
  ssh_private_key: REPLACE # a key for this cluster alone: it is copied to the head, which logs in to the others

file_mounts:
  ~/raysgns-node/dist: ./dist
  ~/raysgns-node/install.sh: ./cluster/install.sh
setup_commands:
  - PYTHON=python3 bash ~/raysgns-node/install.sh s3

# `ray job stop` would allow a run only 3 s to write its checkpoint.
head_start_ray_commands:
  - ray stop
  # In Ray 2.61, version 2 of the autoscaler takes this provider's head for stopped, and never starts the others.
  - >-
    ulimit -n 65536; export RAY_JOB_STOP_WAIT_TIME_S=600 RAY_enable_autoscaler_v2=0;
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --metrics-export-port=8080
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; export RAY_JOB_STOP_WAIT_TIME_S=600;
    ray start --address=$RAY_HEAD_IP:6379 --metrics-export-port=8080
