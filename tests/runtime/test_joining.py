"""Runs on a cluster that was there before them, and the metrics that it then serves."""

import os
import shutil

import pytest
import ray
import requests
from prometheus_client.parser import text_string_to_metric_families

from raysgns.errors import InputError, TrainingError
from tests.clusters import eventually, free_ports, head
from tests.support import fingerprint, run_cli, train


@pytest.fixture(scope="module")
def metrics_port():
    return free_ports(1)[0]


@pytest.fixture(scope="module")
def address(metrics_port):
    often = {"RAY_metrics_report_interval_ms": "1000"}
    with head("--num-cpus=2", f"--metrics-export-port={metrics_port}", environment=often) as address:
        yield address


def scrape(port):
    token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
    try:
        page = requests.get(f"http://127.0.0.1:{port}/metrics", headers=token, timeout=120)
    except requests.ConnectionError:  # the node's agent starts after the node
        return {}
    page.raise_for_status()
    samples = [sample for family in text_string_to_metric_families(page.text) for sample in family.samples]
    return {sample.name: sample for sample in samples if sample.name.startswith("ray_raysgns_")}


def test_a_run_joins_by_address_and_publishes_its_metrics(address, metrics_port, corpus):
    seen = {}

    def look(progress):
        def has_arrived():
            seen.update(scrape(metrics_port))
            return len(seen) >= 6

        if progress.round == 1:
            eventually(has_arrived, "the metrics")
            seen["progress"] = progress

    model = train(corpus, use_ray=True, address=address, on_round=look)

    assert not ray.is_initialized()
    assert fingerprint(model) == fingerprint(train(corpus))
    assert seen["ray_raysgns_loss"].value == pytest.approx(seen["progress"].loss)
    assert seen["ray_raysgns_loss"].labels["run"].startswith("raysgns-")
    assert seen["ray_raysgns_workers_alive"].value == 1
    assert seen["ray_raysgns_worker_seconds_total"].labels["use"] in model.report.round_seconds
    tokens = seen["ray_raysgns_tokens_per_second"].value * seen["ray_raysgns_round_seconds"].value
    assert tokens == pytest.approx(seen["progress"].tokens)
    assert seen["ray_raysgns_bytes_moved_total"].value >= model.wv.vectors.nbytes


@pytest.mark.skipif(not os.path.exists("/proc/self/cwd"), reason="it needs a path that differs between processes")
def test_a_local_path_that_a_worker_cannot_see_is_explained(address, corpus, tmp_path, monkeypatch):
    """The cluster's processes have another working directory, so to them this path is as on another machine."""
    shutil.copytree(corpus, tmp_path / "only-here")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_ADDRESS", address)
    with pytest.raises(InputError, match=r"only-here/part-0.parquet .*not visible from this node.* shared folder"):
        train("/proc/self/cwd/only-here", use_ray=True)
    streamed = train("/proc/self/cwd/only-here", use_ray=True, incremental=True)  # the driver reads it instead
    assert fingerprint(streamed) == fingerprint(train(corpus, incremental=True))


@pytest.mark.skipif(not hasattr(ray.exceptions, "AuthenticationError"), reason="this Ray has no tokens")
def test_a_wrong_token_is_explained(address, corpus, tmp_path):
    environment = os.environ | {"RAY_AUTH_TOKEN": "0" * 64}
    result = run_cli("train", corpus, "-o", tmp_path / "model", "--address", address, env=environment)
    assert result.returncode == 2
    assert f"Error: Ray at {address} wants its cluster's token" in result.stderr
    assert "Traceback" not in result.stderr


def test_an_address_where_nothing_listens_is_refused(corpus):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(TrainingError, match=f"Cannot connect to Ray at {address}: Connection refused"):
        train(corpus, use_ray=True, address=address)
