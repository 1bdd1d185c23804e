"""Without `use_ray`, a run is on Ray only where it needs to be."""

import os
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import ray

from raysgns.errors import TrainingError
from tests.clusters import free_ports, head
from tests.support import run_cli, train

ON_RAY, HERE = "Training on Ray", "Training in this process"


def announced(corpus, folder, *flags, **variables):
    result = run_cli("train", corpus, "-o", folder, "--epochs=1", *flags, env=os.environ | variables)
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_one_machine_does_not_even_import_ray(corpus, tmp_path):
    log = announced(corpus, tmp_path, PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert HERE in log and "numba" in imported and "ray" not in imported


def leave_address(folder, port):
    Path(folder, "ray").mkdir()
    Path(folder, "ray", "ray_current_cluster").write_text(f"127.0.0.1:{port}")


def test_the_address_that_a_dead_cluster_left_is_no_reason(corpus, tmp_path):
    leave_address(tmp_path, free_ports(1)[0])
    assert HERE in announced(corpus, tmp_path / "m", RAY_TMPDIR=str(tmp_path))


def test_nor_is_it_when_another_program_has_taken_its_port(corpus, tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        leave_address(tmp_path, other.server_port)
        monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
        assert not train(corpus, use_ray=None).config.use_ray
        with pytest.raises(TrainingError, match="not the head of a cluster"):
            train(corpus, use_ray=True, address=f"127.0.0.1:{other.server_port}")
        other.shutdown()


def test_the_address_auto_is_refused_when_it_leads_to_a_dead_cluster(corpus, tmp_path, monkeypatch):
    leave_address(tmp_path, free_ports(1)[0])
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    monkeypatch.setattr(ray._private.services, "find_gcs_addresses", set)  # those of tests that run beside this one
    with pytest.raises(TrainingError, match="Cannot connect to Ray at auto: Connection refused"):
        train(corpus, use_ray=True, address="auto")


@pytest.mark.parametrize(
    "flag", ["--num-workers=2", *(pytest.param(flag, marks=pytest.mark.slow) for flag in ("--ray", "--num-servers=2"))]
)
def test_a_flag_or_several_actors_start_ray_though_a_dead_cluster_left_its_address(corpus, tmp_path, flag):
    with tempfile.TemporaryDirectory(prefix="h", dir="/tmp", ignore_cleanup_errors=True) as folder:
        leave_address(folder, free_ports(1)[0])
        assert ON_RAY in announced(corpus, tmp_path, flag, RAY_TMPDIR=folder)


@pytest.mark.slow
def test_a_running_cluster_an_address_or_a_connection_is_used(corpus, tmp_path):
    with (
        tempfile.TemporaryDirectory(prefix="h", dir="/tmp", ignore_cleanup_errors=True) as folder,
        head("--num-cpus=2", environment={"RAY_TMPDIR": folder}) as address,
    ):
        assert ON_RAY in announced(corpus, tmp_path / "found", RAY_TMPDIR=folder)
        assert ON_RAY in announced(corpus, tmp_path / "job", RAY_ADDRESS=address)
        assert HERE in announced(corpus, tmp_path / "refused", "--no-ray", "--num-workers=2", RAY_ADDRESS=address)
    with ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=200 << 20):
        assert train(corpus, use_ray=None).config.use_ray
    assert not train(corpus, use_ray=None).config.use_ray
