"""compare, on planted tables with a known answer."""

import json

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from scipy.stats import ortho_group

import raysgns
from raysgns.cli import program
from raysgns.evaluation import comparison
from raysgns.model.stored import StoredRows
from tests.support import topic_table, train, update

VECTORS = np.random.default_rng(0).normal(size=(400, 8))


def table(keys, vectors, counts=1):
    stored = StoredRows([vectors.astype(np.float32)], np.arange(len(vectors)))
    return raysgns.KeyedVectors(pa.array(keys, pa.int64()), np.full(len(vectors), counts), stored)


def test_the_figures_are_those_of_the_tables_own_queries():
    moved = VECTORS + 0.3 * np.random.default_rng(1).normal(size=VECTORS.shape)
    moved[77] = -VECTORS[77]
    result = raysgns.compare(table(range(397), VECTORS[:397]), table(range(399, 4, -1), moved[:4:-1]))

    assert result["keys"] == {"old": 397, "new": 395, "shared": 392, "gained": 3, "lost": 5, "compared": 392}
    assert (result["gained"], result["lost"], result["same_space"]) == ([399, 398, 397], [0, 1, 2, 3, 4], True)
    old, new = (table(range(5, 397), vectors[5:397]) for vectors in (VECTORS, moved))
    cosines = {key: old.get_vector(key, norm=True) @ new.get_vector(key, norm=True) for key in old}
    shared = {key: len(dict(old.most_similar(key)).keys() & dict(new.most_similar(key))) / 10 for key in old}
    values = list(cosines.values())
    wanted = {"mean": np.mean(values), "median": np.median(values), "lowest_tenth": np.percentile(values, 10)}
    assert result["cosine"] == pytest.approx(wanted, abs=1e-5)
    assert result["shared_neighbours"] == pytest.approx(np.mean(list(shared.values())))
    assert [entry["key"] for entry in result["moved_most"]] == sorted(cosines, key=cosines.get)[:100]
    assert all(entry["shared_neighbours"] == shared[entry["key"]] for entry in result["moved_most"])
    assert result["moved_most"][0]["cosine"] == pytest.approx(-1)
    assert result["moved_most"][0]["old_neighbours"] == [key for key, _ in old.most_similar(77)]
    assert result["moved_most"][0]["new_neighbours"] == [key for key, _ in new.most_similar(77)]


@pytest.mark.parametrize(
    ("old_counts", "new_counts"),
    [
        ([5_000] * 50 + [60] * 350, [2_000] * 100 + [5] * 300),
        ([70] * 50 + [5] * 350, [60] * 400),
        ([0] * 400, [200] * 50 + [5] * 350),
    ],
    ids=["large", "small", "published"],
)
def test_the_noise_of_rare_keys_hides_no_frequent_key_that_moved(old_counts, new_counts):
    noise = np.random.default_rng(1).normal(size=VECTORS.shape)
    changed = np.concatenate([VECTORS[:50], VECTORS[50:] + noise[50:]])
    changed[7] += noise[7]
    moved = raysgns.compare(table(range(400), VECTORS, old_counts), table(range(400), changed, new_counts))[
        "moved_most"
    ]
    assert sorted(entry["key"] for entry in moved) == list(range(50))
    assert (moved[0]["key"], moved[0]["old_count"], moved[0]["new_count"]) == (7, old_counts[7], new_counts[7])


@pytest.mark.parametrize("size", [8, 12])
def test_a_key_that_moved_is_found_in_another_space(size):
    turned = VECTORS @ ortho_group.rvs(size, random_state=0)[:8]
    turned[77] *= -1
    tables = table(range(400), VECTORS), table(range(400), turned)
    for result in (raysgns.compare(*tables), raysgns.compare(*tables[::-1])):
        assert not result["same_space"] and (result["cosine"] is None) == (size != 8)
        assert result["aligned_cosine"]["median"] > 0.999 and result["shared_neighbours"] > 0.98
        assert result["moved_most"][0]["key"] == 77


def test_only_the_frequent_keys_are_compared_and_all_are_counted(monkeypatch):
    monkeypatch.setattr(comparison, "_COMPARED_KEYS", 50)
    changed = np.concatenate([VECTORS[:50], -VECTORS[50:]])
    result = raysgns.compare(table(range(200), VECTORS[:200]), table(range(400), changed))
    assert (result["keys"]["compared"], result["keys"]["gained"], result["gained"]) == (50, 200, [*range(200, 300)])
    assert (result["cosine"]["mean"], result["shared_neighbours"]) == (pytest.approx(1), 1)


@pytest.mark.parametrize(("keys", "shared"), [([], 0), ([9], 0), ([1], 1), ([0, 1], 2)])
def test_tables_that_share_next_to_nothing(keys, shared):
    result = raysgns.compare(table([0, 1], VECTORS[:2]), table(keys, np.zeros((len(keys), 8))))
    assert len(result["moved_most"]) == result["keys"]["shared"] == shared
    assert json.loads(json.dumps(result, allow_nan=False)) == result


def test_the_command(corpus, tmp_path):
    def run(*names):
        return CliRunner().invoke(program, ["compare", *(str(tmp_path / n) if n[0] != "-" else n for n in names)])

    old = train(corpus, tmp_path / "old", max_n=3)
    rows = [[*text.split(), "two\nlines"] for text in topic_table(50, seed=1)["text"].to_pylist()]
    new = update(tmp_path / "old", rows, tmp_path / "new")
    result = json.loads(run("old", "new", "--json").stdout)
    assert result == raysgns.compare(old, new) and result["gained"] == ["two\nlines"]
    assert result["cosine"]["mean"] == pytest.approx(new.report.drift.mean_cosine, abs=1e-5)
    assert "Gained      1: 'two\\nlines'\nLost        0\n" in run("old", "new").stdout

    train(corpus, tmp_path / "small", vector_size=4, epochs=1)
    assert "sizes differ" in (shown := run("old", "small").stdout) and "different spaces" in shown
    train([[1, 2]] * 5, tmp_path / "integers")
    for other, message in (("integers", "can share no key"), ("missing", "no model at")):
        assert (refused := run("old", other)).exit_code == 2 and message in refused.stderr
