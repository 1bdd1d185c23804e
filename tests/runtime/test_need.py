"""Without `use_ray`, a run is on Ray only where it needs to be."""

import os
import tempfile
from pathlib import Path

import pytest
import ray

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


def test_the_address_that_a_dead_cluster_left_is_no_reason(corpus, tmp_path):
    Path(tmp_path, "ray").mkdir()
    Path(tmp_path, "ray", "ray_current_cluster").write_text(f"127.0.0.1:{free_ports(1)[0]}")
    assert HERE in announced(corpus, tmp_path / "m", RAY_TMPDIR=str(tmp_path))


@pytest.mark.parametrize("flag", ["--ray", "--num-workers=2", "--num-servers=2"])
def test_a_flag_or_several_actors_start_ray(corpus, tmp_path, flag):
    assert ON_RAY in announced(corpus, tmp_path, flag)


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
