"""A real Ray cluster on one machine, whose hosts are network namespaces behind links of a set speed.

It needs root, iproute2, and to run under scripts/isolated, which also ends every process that it starts.
"""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

SWITCH = "10.77.0.254"  # the address of this process on the cluster's network
_SPOT = "--labels=ray.io/market-type=spot"  # keeps servers away


def _run(*command: object) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout}{done.stderr}")


class Host:
    """Its link has the host's name at the switch."""

    def __init__(self, name: str, number: int) -> None:
        self.name, self.address = name, f"10.77.0.{number}"
        holder = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
        while Path(f"/proc/{holder.pid}/ns/net").readlink() == Path("/proc/self/ns/net").readlink():
            time.sleep(0.01)
        self.enter = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        _run("ip", "link", "add", name, "master", "switch", "up", "type", "veth", "peer", "wire", "netns", holder.pid)
        # Ray takes its address from the default route. No host forwards, so that route ends at the switch.
        for step in (f"address add {self.address}/24 dev wire", "link set lo up", "link set wire up"):
            _run(*self.enter, "ip", *step.split())
        _run(*self.enter, "ip", "route", "add", "default", "dev", "wire")

    def start_ray(self, *flags: str) -> None:
        """Without a log monitor: those of nine hosts would take an eighth of two cores."""
        ray = [sys.executable, "-m", "ray.scripts.scripts", "start", f"--node-ip-address={self.address}"]
        _run(*self.enter, *ray, f"--object-store-memory={400 << 20}", "--include-log-monitor=false", *flags)

    def limit(self, megabits: float) -> None:
        """In each direction."""
        shape = [
            "root",
            "tbf",
            "rate",
            f"{megabits:.0f}mbit",
            "burst",
            max(100_000, int(250 * megabits)),
            "latency",
            "80ms",
        ]
        _run("tc", "qdisc", "replace", "dev", self.name, *shape)
        _run(*self.enter, "tc", "qdisc", "replace", "dev", "wire", *shape)

    def connect(self, is_up: bool) -> None:
        _run("ip", "link", "set", self.name, "up" if is_up else "down")

    def traffic(self) -> int:
        """Bytes in and out, added."""
        counters = psutil.net_io_counters(pernic=True)[self.name]
        return int(counters.bytes_sent + counters.bytes_recv)


class Hosts:
    """A worker host has one CPU. The head, where the driver runs, and the server hosts have none."""

    def __init__(self, workers: int, servers: int) -> None:
        if [name for _, name in socket.if_nameindex()] != ["lo"]:
            sys.exit("This changes the network. Run it under scripts/isolated.")
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"  # or Ray would stay on loopback
        _run("ip", "link", "add", "switch", "up", "type", "bridge")
        _run("ip", "address", "add", f"{SWITCH}/24", "dev", "switch")
        names = ["head", *(f"worker{n}" for n in range(workers)), *(f"server{n}" for n in range(servers))]
        self.all = [Host(name, number) for number, name in enumerate(names, 1)]
        self.head, self.workers, self.servers = self.all[0], self.all[1 : 1 + workers], self.all[1 + workers :]
        self.address = f"{self.head.address}:6379"
        self.head.start_ray("--head", "--include-dashboard=false", "--num-cpus=0", _SPOT)
        for host in self.all[1:]:
            host.start_ray(
                f"--address={self.address}", *(["--num-cpus=1", _SPOT] if host in self.workers else ["--num-cpus=0"])
            )

    def limit(self, megabits: float) -> None:
        for host in self.all:
            host.limit(megabits)
