"""A catalogue in parts must behave as one whole does."""

import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import raysgns
from raysgns.driver import checks
from raysgns.files.location import Location
from raysgns.protocol.actors import Catalogue
from raysgns.storage.snapshot import open_snapshot
from raysgns.worker.catalogues import Catalogues
from tests.storage.test_compatibility import MODELS
from tests.support import counts, fingerprint, train, update


def day(number):
    """The frequent keys shift from day to day, and many counts are equal."""
    tokens = (np.random.default_rng(number).zipf(1.2, (150, 12)) + 9 * number) % 400
    ids = [f"d{(7 * row + 100 * number) % 350}" for row in range(150)]
    return pa.table({"id": ids, "text": [" ".join(f"w{token}" for token in row) for row in tokens]})


def vectors(model):
    tables = map(model.table, ("words", "context", "documents"))
    return [dict(zip(table.index_to_key, map(bytes, table.vectors), strict=True)) for table in tables]


@pytest.mark.parametrize("cap", [None, 2, 60])
def test_the_same_keys_and_documents_whatever_the_parts_from_day_to_day(tmp_path, cap):
    options = {"objective": "spherical", "id_column": "id", "min_count": 2, "max_vocab_size": cap, "epochs": 1}
    whole = train(day(0), tmp_path / "whole", **options)
    parted = train(day(0), tmp_path / "parted", num_workers=5, num_servers=2, **options)
    assert parted.wv.index_to_key == whole.wv.index_to_key
    for number, (workers, servers) in enumerate([(5, 5), (3, 2), (40, 3), (1, 1), (2, 1)], 1):
        if number == 3:
            for name in ("whole", "parted"):
                raysgns.remove(tmp_path / name, ["w20", "w30", "unknown"], documents=["d7", "unknown"])
        whole = update(tmp_path / "whole", day(number))
        parted = update(tmp_path / "parted", day(number), num_workers=workers, num_servers=servers)
        assert counts(parted) == counts(whole)
        assert parted.dv.index_to_key == whole.dv.index_to_key
        assert parted.dv.counts.tolist() == whole.dv.counts.tolist()
        assert parted.report.documents_repeated == whole.report.documents_repeated
        rows = open_snapshot(Location.of(tmp_path / "parted"))[1].listing("keys.parquet", ["row"])["row"]
        assert len(rows.unique()) == len(rows)


def test_every_vector_stays_with_its_key_when_the_parts_change(tmp_path):
    before = vectors(train(day(0), tmp_path, objective="spherical", id_column="id", num_workers=3))
    for number, workers in enumerate([7, 2, 1, 4], 1):
        after = vectors(update(tmp_path, day(number), num_workers=workers, num_servers=2, freeze=True))
        assert all(old.items() <= new.items() for old, new in zip(before, after, strict=True))
        assert len(after[0]) > len(before[0])
        before = after


def test_a_model_of_format_one_is_cut_into_parts(tmp_path):
    folder = shutil.copytree(MODELS / "format-1", tmp_path / "m")
    before, rows = vectors(raysgns.load(folder)), pa.table({"id": ["y", "new"], "text": ["a gone gone", "rare b"]})
    model = update(folder, rows, num_workers=3, freeze=True)
    assert counts(model) == {"a": 5, "b": 4, "c": 3, "rare": 2}
    assert model.dv.index_to_key == ["x", "z", "new"]
    assert all(old.items() <= new.items() for old, new in zip(before, vectors(model), strict=True))


@pytest.mark.parametrize("options", [{}, {"max_vocab_size": 50, "incremental": True, "batch_tokens": 500}])
def test_the_number_of_catalogues_changes_no_bit(options):
    options = options | {"objective": "spherical", "num_workers": 5}
    one, *others = (fingerprint(train(day(0), num_servers=servers, **options)) for servers in (1, 2, 7))
    assert others == [one, one]


def test_no_catalogue_holds_every_key_and_together_they_draw_as_one_table(monkeypatch):
    seen, check = {}, checks.check_trained

    def look(state, model):
        hosts = model.hosts
        seen["keys"] = [sum(part.keys for part in parts) for parts in hosts.ask_catalogues(Catalogue.sizes)]
        catalogue = Catalogues(hosts.catalogues, state.settings)
        seen["lexicon"] = catalogue.lexicon(None)
        seen["draws"] = catalogue.draw_negatives(200_000, 1, hosts.ask_parts(Catalogue.weights))
        check(state, model)

    monkeypatch.setattr(checks, "check_trained", look)
    tokens = np.random.default_rng(0).zipf(1.3, (3_000, 30)) % 300
    train(tokens.tolist(), num_workers=8, num_servers=4, epochs=1)
    assert sum(seen["keys"]) == 300 and max(seen["keys"]) < 100
    true = Counter(tokens.ravel().tolist())
    wanted = np.array([true[key] for key in seen["lexicon"].keys.to_pylist()]) ** 0.75
    drawn = np.bincount(seen["draws"])[seen["lexicon"].rows]
    assert abs(drawn / 200_000 - wanted / wanted.sum()).sum() / 2 < 0.01
    assert abs(np.corrcoef(seen["draws"], np.arange(200_000))[0, 1]) < 0.02
