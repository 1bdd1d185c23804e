"""Ray clusters in processes of their own, started the way an operator starts them."""

import os
import socket
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import yaml

OBJECT_STORE_BYTES = 100 << 20
_STARTED = "Ray runtime started"
_PROVIDER = "tests.node_provider.ProcessProvider"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def eventually(look, what, seconds=240):
    """The first true result of `look`. The limit is far beyond need: it only ends a hang."""
    deadline = time.monotonic() + seconds
    while not (result := look()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.2)
    return result


def _end(process, mark):
    """Ends what a process started, by id: `ray stop` would end every Ray on the machine.

    Some of those have lost their parent, as an autoscaler's nodes outlive it. They inherit the mark.
    """
    started = [process, *process.children(recursive=True)] if process.poll() is None else []
    for other in psutil.process_iter():
        with suppress(psutil.Error):
            if other.environ().get("RAYSGNS_TEST_NODE") == mark:
                started.append(other)
    for other in started:
        with suppress(psutil.NoSuchProcess):
            other.kill()
    process.wait()


@contextmanager
def _starting(flags, environment):
    """Yields what `ray start` printed. It has its own folder, so that no test takes it for the running cluster."""
    with tempfile.TemporaryDirectory(prefix="h", dir="/tmp", ignore_cleanup_errors=True) as folder:
        log, own = Path(folder, "log"), {"RAY_TMPDIR": folder, "RAYSGNS_TEST_NODE": folder, "PYTHONUNBUFFERED": "1"}
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", *flags]
        with log.open("wb") as file:
            process = psutil.Popen(command, env=os.environ | own | environment, stdout=file, stderr=file)
        try:
            eventually(lambda: process.poll() is not None or _STARTED in log.read_text(), "Ray to start")
            yield log.read_text()
        finally:
            _end(process, folder)


@contextmanager
def head(*flags, port=None, environment=None):
    """Yields its address."""
    port = port or free_ports(1)[0]
    flags += ("--head", f"--port={port}", f"--ray-client-server-port={free_ports(1)[0]}", "--include-dashboard=false")
    flags += (f"--object-store-memory={OBJECT_STORE_BYTES}", "--dashboard-agent-listen-port=0")
    flags += ("--min-worker-port=0", "--max-worker-port=0")
    for _ in range(5):  # Ray gives a node a fixed time to start, which a busy machine can miss
        with _starting(flags, environment or {}) as output:
            if _STARTED in output:
                yield f"127.0.0.1:{port}"
                return
    raise AssertionError(output)


def node_type(cpus, market, most):
    resources = {"CPU": cpus, "memory": 1 << 30, "object_store_memory": OBJECT_STORE_BYTES}
    return {"resources": resources, "labels": {"ray.io/market-type": market}, "max_workers": most, "node_config": {}}


@contextmanager
def autoscaling_head(folder, node_types, *flags):
    """A head with no CPUs and Ray's own autoscaler, version 2, whose new nodes are processes on this machine."""
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

    (port,) = free_ports(1)
    switches = ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check", "launch_multiple")
    provider = {"type": "external", "module": _PROVIDER, "gcs_address": f"127.0.0.1:{port}"}
    head_type = {"ray.head.default": {"resources": {"CPU": 0}, "max_workers": 0, "node_config": {}}}
    config = {
        "cluster_name": "test",
        "max_workers": sum(kind["max_workers"] for kind in node_types.values()),
        "idle_timeout_minutes": 0.1,
        "provider": provider | dict.fromkeys(switches, True),
        "available_node_types": node_types | head_type,
        "head_node_type": "ray.head.default",
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    for stage in ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"):
        config[f"{stage}_commands"] = []
    (folder / "cluster.yaml").write_text(yaml.safe_dump(config))
    environment = {
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
    }
    flags += ("--num-cpus=0", f"--autoscaling-config={folder / 'cluster.yaml'}")
    with head(*flags, port=port, environment=environment) as address:
        yield address
