#!/usr/bin/env bash
# Runs cluster/machines.yaml for real: `ray up`, `ray submit`, `ray job submit` and `ray down`, on two
# hosts that are namespaces of this machine. Nothing in them can reach the network or other processes.
#
# Usage, as root, with the test environment active: tests/launcher.sh WHEEL
# Needs sshd, ssh, rsync and ip. The hosts install the wheel, and borrow its dependencies from this environment.
set -euo pipefail
wheel=$(realpath "$1")
checkout=$(realpath "$(dirname "$0")/..")

if [ $$ != 1 ]; then # `ray up` and `ray down` kill by name
  work=$(mktemp -d /var/tmp/launcher.XXXX)
  trap 'rm -rf "$work"' EXIT
  unshare --net --pid --fork --kill-child --mount-proc bash "$0" "$wheel" "$work"
  exit
fi

work=$2
head=10.77.0.2 worker=10.77.0.3
packages=$(python -c 'import site; print(site.getsitepackages()[0])')
quiet=(RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled TPU_VISIBLE_CHIPS= AWS_EC2_METADATA_DISABLED=true)
on_hosts=("${quiet[@]}" PIP_NO_INDEX=1 RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES=200000000)
step() { printf '\n== %s\n' "$*"; }

start_host() {
  local name=$1 address=$2 home=$work/$1
  local venv=$home/raysgns-node/venv
  python -m venv --without-pip "$venv"
  echo "$packages" >"$(echo "$venv"/lib/*/site-packages)/borrowed.pth"
  sed "1c #!$venv/bin/python" "$(command -v ray)" | install /dev/stdin "$venv/bin/ray"
  mv "$home" "$home.disk" && mkdir "$home.tmp"
  sed -i "s|$home|$work/home|" "$home.disk/raysgns-node/venv/bin/ray"

  ip netns add "$name"
  ip link add "$name" type veth peer name eth0 netns "$name"
  ip link set "$name" master switch up
  ip -n "$name" address add "$address/24" dev eth0
  ip -n "$name" link set eth0 up
  ip -n "$name" link set lo up
  ip -n "$name" route add default via 10.77.0.1 # it leads nowhere, but Ray finds its own address by it
  ip netns exec "$name" unshare --pid --fork --mount-proc bash -ec "
    mount --bind $home.disk $work/home; mount --bind $home.tmp /tmp; mount --bind $work/passwd /etc/passwd
    /usr/sbin/sshd -D -e -f $work/sshd_config & wait" 2>"$home.log" &
}

step "Making two hosts"
cp "$wheel" "$work"
cd "$work"
mkdir home operator shared dist operator.tmp
mv ./*.whl dist
cp -r "$checkout/cluster" .
mount -t tmpfs none /run
mount --bind operator.tmp /tmp
mkdir /run/sshd
export HOME=$work/operator RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1 "${quiet[@]}"
unset RAY_ADDRESS RAY_API_SERVER_ADDRESS RAY_AUTH_TOKEN RAY_TMPDIR http_proxy https_proxy HTTP_PROXY HTTPS_PROXY
ssh-keygen -q -t ed25519 -N '' -f key
ssh-keygen -q -t ed25519 -N '' -f host_key
sed "s|^root:.*|root:x:0:0::$work/home:/bin/bash|" /etc/passwd >passwd
mount --bind passwd /etc/passwd # ssh finds its settings by this file, whatever HOME is
cat >sshd_config <<END
HostKey $work/host_key
AuthorizedKeysFile $work/key.pub
PasswordAuthentication no
StrictModes no
PidFile none
SetEnv ${on_hosts[*]}
END
ip link set lo up
ip link add switch type bridge
ip address add 10.77.0.1/24 dev switch
ip link set switch up
start_host head $head
start_host worker $worker
sed -i -e "/head_ip/s/REPLACE/$head/; /worker_ips/s/REPLACE/$worker/" \
  -e "/ssh_user/s/REPLACE/root/; /ssh_private_key/s|REPLACE|$work/key|" cluster/machines.yaml
PYTHONPATH=$checkout python -c '
from pathlib import Path
from tests.support import topic_table, write_parquet
write_parquet(Path("shared/text/part-0.parquet"), topic_table(), row_group_size=100)'
on_head() { ssh -q -i key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null root@$head "$@"; }
show_logs() { tail -n 40 ./*.log head.tmp/ray/session_2*/logs/monitor.{log,out,err}; }
trap show_logs ERR

step "ray up"
ray up --yes --no-config-cache --disable-usage-stats cluster/machines.yaml
on_head raysgns-node/venv/bin/python - <<'END'
import time

import ray

ray.init("auto")
deadline = time.monotonic() + 900
while sum(node["Alive"] for node in ray.nodes()) < 2:
    assert time.monotonic() < deadline, "The worker host has not joined."
    time.sleep(1)


@ray.remote
def installed_at():
    import raysgns

    return raysgns.__file__


for node in ray.nodes():
    path = ray.get(installed_at.options(resources={f"node:{node['NodeManagerAddress']}": 0.01}).remote())
    assert "/raysgns-node/venv/" in path, path
END

step "The dashboard listens on loopback alone, and wants the token"
[ "$(ip netns exec head ss -Hltn 'sport = 8265' | awk '{print $4}')" = 127.0.0.1:8265 ]
ip netns exec head python -c '
import requests
assert requests.get("http://127.0.0.1:8265/api/jobs/").status_code == 401'

options=(--num-workers 2 --threads 1 --num-servers 2 --vector-size 16 --min-count 1 --sample 0 --epochs 2)
step "ray submit"
ray submit cluster/machines.yaml cluster/submit.py -- train "$work/shared/text" -o "$work/shared/script" "${options[@]}"

step "More threads than a host has are refused"
refusal=$(on_head raysgns-node/venv/bin/raysgns train "$work/shared/text" -o refused --threads 1024 2>&1 || true)
grep "No node has the 1024 CPUs" <<<"$refusal"

step "ray job submit, through the tunnel of ray dashboard"
ray dashboard cluster/machines.yaml >tunnel.log 2>&1 &
for _ in {1..300}; do [ -z "$(ss -Hltn 'sport = 8265')" ] || break; sleep 1; done
ray job submit --address http://127.0.0.1:8265 -- raysgns train "$work/shared/text" -o "$work/shared/job" "${options[@]}"

step "Both models are the one that a single process trains"
on_head raysgns-node/venv/bin/raysgns train "$work/shared/text" -o "$work/shared/alone" --no-ray "${options[@]}"
PYTHONPATH=$checkout python -c '
from raysgns import load
from tests.support import fingerprint
assert fingerprint(load("shared/script")) == fingerprint(load("shared/job")) == fingerprint(load("shared/alone"))'

step "ray down"
ray down --yes cluster/machines.yaml
step "Passed"
