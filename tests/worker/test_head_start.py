"""Shards that were read while Ray started. They travel as they would on Ray, to the workers of a simulated cluster."""

import pickle

import pytest

from raysgns import runtime
from raysgns.protocol.actors import Worker
from raysgns.protocol.client import Ref
from raysgns.protocol.messages import HeadStart
from raysgns.runtime.cluster import _read_ahead
from raysgns.worker import worker
from tests.simulation import SimulatedCluster
from tests.support import fingerprint, train, update


def offer_head_starts(monkeypatch, change=lambda starts: starts):
    """Returns a list, which gets the plans that workers read by themselves."""
    SimulatedCluster(monkeypatch, room=2)
    open_runtime = runtime.open_runtime
    ingest = worker.Ingest
    read = []

    def open_and_offer(config, demand):
        opened = open_runtime(config, demand)
        starts = [HeadStart(plan, Ref(shard)) for plan, shard in _read_ahead(config, demand)]
        with opened as cluster:
            for each in cluster.workers():
                each.submit(Worker.offer, pickle.loads(pickle.dumps(change(starts))))
        return opened

    monkeypatch.setattr(runtime, "open_runtime", open_and_offer)
    monkeypatch.setattr(worker, "Ingest", lambda plan, settings: read.append(plan) or ingest(plan, settings))
    return read


@pytest.mark.parametrize("options", [{"num_workers": 1}, {"num_workers": 2, "objective": "spherical", "holdout": 0.1}])
def test_a_head_start_spares_the_reading_and_changes_no_byte(options, corpus, tmp_path, monkeypatch):
    expected = train(corpus, **options)
    read = offer_head_starts(monkeypatch)
    model = train(corpus, tmp_path, use_ray=True, **options)
    assert not read
    assert fingerprint(model) == fingerprint(expected)
    assert (model.report.tokens_read, model.report.held_out) == (expected.report.tokens_read, expected.report.held_out)
    assert update(tmp_path, corpus).report.tokens_read == 0


def test_a_head_start_on_other_rows_is_not_taken(corpus, monkeypatch):
    expected = fingerprint(train(corpus, num_workers=2))
    read = offer_head_starts(monkeypatch, lambda starts: starts[::-1])
    assert fingerprint(train(corpus, use_ray=True, num_workers=2)) == expected
    assert len(read) == 2
