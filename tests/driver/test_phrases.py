"""Phrases, against a plain count in dictionaries."""

import json
import math
import shutil
import signal
from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import raysgns
from raysgns.data.columns import STRING
from raysgns.data.holdout import held_out_rows
from raysgns.data.text.phrases import Joiner
from raysgns.data.text.tokenize import tokenize
from raysgns.driver import phrases as finding
from raysgns.inferring import infer_files
from raysgns.model.keys import Keys
from raysgns.vocab.index import KeyIndex
from raysgns.worker import phrases as counting
from tests.scenarios import Scenario
from tests.simulation import SimulatedCluster
from tests.support import counts, fingerprint, topic_table, train, update, write_parquet

THRESHOLD = raysgns.Config().phrase_threshold
NAMES = ["los angeles", "new york", "new york stock exchange", "são paulo", "ha ha ha", "of the", *["of", "the"] * 4]


def plain_join(row, passes):
    for pairs in passes:
        rest, row = list(row), []
        while rest:
            row.append(f"{rest.pop(0)}_{rest.pop(0)}" if tuple(rest[:2]) in pairs else rest.pop(0))
    return row


def plain_phrases(rows, passes, threshold=THRESHOLD, min_count=5, most=10**6):
    """For each pass, the count and the score of each pair."""

    def fitting(counted, fewest):
        ranked = sorted(counted, reverse=True)
        return max(fewest, ranked[most] + 1) if len(ranked) > most else fewest

    found = []
    for _ in range(passes):
        joined = [plain_join(row, found) for row in rows]
        words = Counter(word for row in joined for word in row)
        fewest, total, pairs = fitting(words.values(), min_count), words.total(), {}
        for (first, second), count in Counter(pair for row in joined for pair in pairwise(row)).items():
            score = math.log(count * total / (words[first] * words[second])) / math.log(total / count)
            if count >= fewest and score >= threshold:
                pairs[first, second] = (count, pytest.approx(score))
        fewest = fitting([count for count, _ in pairs.values()], fewest)
        found.append({pair: figures for pair, figures in pairs.items() if figures[0] >= fewest})
    return found


def stored_phrases(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    lines = pq.read_table(folder / manifest["model"]["folder"] / "phrases.parquet").to_pylist()
    return [
        {
            (line["first"], line["second"]): (line["count"], line["score"])
            for line in lines
            if line["pass"] == number + 1
        }
        for number in range(raysgns.load(folder).config.phrases)
    ]


def plain_counts(rows, passes):
    return Counter(word for row in rows for word in plain_join(row, passes))


def named_rows(count, names=NAMES, seed=0):
    """Rows of topics with names among their words. Some are empty, and some have one word."""
    random, rows = np.random.default_rng(seed), []
    for text in topic_table(count, 20, seed)["text"].to_pylist():
        words = text.split()[: random.integers(20)]
        rows.append(" ".join(random.choice(names) if random.random() < 0.3 else word for word in words).split())
    return rows


ROWS = named_rows(800)


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    table = {"id": [f"row-{number}" for number in range(len(ROWS))], "text": [" ".join(row) for row in ROWS]}
    return write_parquet(tmp_path_factory.mktemp("phrases") / "text.parquet", table, row_group_size=100)


@pytest.fixture
def little_memory(monkeypatch):
    """Counts go to disk in many runs, and reach the driver in several parts."""
    monkeypatch.setattr(counting, "_MOST_IN_MEMORY", 170)
    monkeypatch.setattr(counting, "_TOKENS_A_STEP", 100)
    monkeypatch.setattr(finding, "_ENTRIES_A_PART", 700)


_WORD = st.sampled_from(["a", "b", "é", "a_b", "_", ""])


@given(st.lists(st.lists(_WORD, max_size=9), min_size=1), st.lists(st.sets(st.tuples(_WORD, _WORD), min_size=1)))
def test_joining_is_from_left_to_right_within_rows(rows, passes):
    lines = [{"pass": at, "first": a, "second": b} for at, pairs in enumerate(passes, 1) for a, b in sorted(pairs)]
    tokens = tokenize(pa.array(rows, pa.list_(STRING)), "whitespace", STRING, "rows")
    expected = [plain_join(row, passes) for row in rows]
    for finder in (lambda keys: KeyIndex.of(keys).find, lambda keys: Keys(keys).find_all):
        joined = Joiner(pa.Table.from_pylist(lines), finder).join(tokens)
        assert joined.values.to_pylist() == [word for row in expected for word in row]
        assert joined.lengths.tolist() == [len(row) for row in expected]


def test_names_become_keys_and_common_pairs_do_not(tmp_path, text):
    model, expected = train(text, tmp_path, phrases=2), plain_phrases(ROWS, 2)
    assert stored_phrases(tmp_path) == expected
    assert counts(model) == plain_counts(ROWS, expected)
    assert model.report.tokens_read == plain_counts(ROWS, expected).total()
    assert {"los_angeles", "são_paulo", "new_york_stock_exchange"} <= set(model.wv.index_to_key)
    assert "of_the" not in model.wv


@pytest.mark.parametrize(("workers", "servers", "threads"), [(1, 1, 2), (5, 2, 1)])
@pytest.mark.parametrize(("threshold", "min_count", "cap"), [(0.2, 1, None), (0.2, 1, 40), (0.999, 8, None)])
def test_the_same_phrases_however_the_work_is_divided(
    tmp_path, text, little_memory, workers, servers, threads, threshold, min_count, cap
):
    machines = {"num_workers": workers, "num_servers": servers, "threads": threads, "epochs": 1}
    train(text, tmp_path, phrases=2, phrase_threshold=threshold, min_count=min_count, max_vocab_size=cap, **machines)
    expected = plain_phrases(ROWS, 2, threshold, max(min_count, 5), cap or 10**6)
    assert expected[0]
    assert stored_phrases(tmp_path) == expected


def test_a_pass_keeps_the_most_frequent_phrases_that_fit(tmp_path):
    circle = [["a", "b", "a", "b"]] * 6 + [["b", "c"]] * 8 + [["c", "a"]] * 7
    rows = circle + [[f"once{number}"] for number in range(2_000)]
    train(rows, tmp_path, phrases=1, phrase_threshold=0.3, max_vocab_size=3, min_count=2)
    assert list(stored_phrases(tmp_path)[0]) == [("a", "b"), ("b", "c"), ("c", "a")]
    assert ("b", "a") in plain_phrases(rows, 1, 0.3)[0]


def test_words_that_never_part_reach_the_highest_threshold(text):
    model = train(text, phrases=1, phrase_threshold=1)
    assert model.tokenize("los angeles ha ha") == ["los_angeles", "ha", "ha"]


def test_held_out_rows_have_no_say_in_phrases_and_are_joined(tmp_path, text):
    model, plain = train(text, tmp_path, phrases=1, holdout=0.3), train(text, holdout=0.3, epochs=1)
    is_held = held_out_rows(tokenize(pa.array(ROWS), "whitespace", STRING, "rows"), 0.3)
    kept, held = ([row for row, out in zip(ROWS, is_held, strict=True) if out == side] for side in (False, True))
    assert model.report.rows_held_out == plain.report.rows_held_out == len(held)
    assert stored_phrases(tmp_path) == (expected := plain_phrases(kept, 1))
    assert counts(model) == plain_counts(kept, expected)
    assert model.report.tokens_held_out == plain_counts(held, expected).total()
    scores = raysgns.evaluate(model, sequences=text, only_held_out=True)["sequences"]
    assert scores["total"] == len(held)


@pytest.mark.parametrize("kind", [{}, {"objective": "spherical"}, {"objective": "cbow", "max_n": 4}], ids=str)
def test_a_run_equals_one_on_text_that_is_joined_already(tmp_path, kind):
    """Through validation, an update with replay, and evaluation. The update has a name that the model has not."""
    later, unseen = named_rows(200, [*NAMES, "hong kong"], seed=1), named_rows(100, seed=2)
    passes, results = plain_phrases(ROWS, 2), []
    assert ("hong", "kong") in plain_phrases(later, 1)[0]
    for name, joins, options in (("found", [], {"phrases": 2}), ("given", passes, {})):
        first, second, validation = (
            write_parquet(tmp_path / f"{name}-{number}.parquet", [" ".join(plain_join(row, joins)) for row in rows])
            for number, rows in enumerate((ROWS, later, unseen))
        )
        train(first, tmp_path / name, validation=validation, **kind, **options)
        model = update(tmp_path / name, second, replay=100)
        assert model.report.tokens_replayed and "hong" in model.wv
        scores = raysgns.evaluate(model, sequences=validation)["sequences"]
        results.append((fingerprint(model), model.report.held_out, scores))
    assert results[0] == results[1]
    assert stored_phrases(tmp_path / "found") == passes


@pytest.mark.parametrize("is_stream", [False, True])
def test_an_incremental_run_finds_them_in_its_first_mini_batch(tmp_path, text, is_stream):
    size = sum(len(row) or 1 for row in ROWS[:300])
    model = train(iter(ROWS) if is_stream else text, tmp_path, phrases=1, incremental=True, batch_tokens=size)
    assert stored_phrases(tmp_path) == (expected := plain_phrases(ROWS[:300], 1))
    assert counts(model) == plain_counts(ROWS, expected)


def test_freeze_remove_restore_and_save_keep_the_phrases(tmp_path, text):
    folder = tmp_path / "model"
    before = train(text, folder, phrases=1).wv["new_york"].copy()
    raysgns.remove(folder, keys=["los_angeles"])
    model = update(folder, ROWS, freeze=True)
    assert np.array_equal(model.wv["new_york"], before)
    assert "los_angeles" not in model.wv and "los" not in model.wv
    raysgns.restore(folder, keys=["los_angeles"])
    update(folder, ROWS).save(tmp_path / "copy")
    assert "los_angeles" in raysgns.load(tmp_path / "copy").wv
    assert stored_phrases(tmp_path / "copy") == plain_phrases(ROWS, 1)


def test_inference_and_tokenize_join(tmp_path, text):
    model = train(text, phrases=2, objective="spherical", tokenizer="words")
    assert model.tokenize("In New York: the New-York stock exchange") == [
        "in",
        "new_york",
        "the",
        "new_york_stock_exchange",
    ]
    assert model.tokenize(["São", "los", "angeles"]) == ["São", "los_angeles"]
    assert model.tokenize("") == model.tokenize([]) == []
    (joined,) = model.infer([["los_angeles", "t0w1"]])
    assert np.array_equal(model.infer(["Los Angeles t0w1"])[0], joined)
    new = write_parquet(tmp_path / "new.parquet", ["Los Angeles t0w1"])
    infer_files(model, [new], tmp_path / "out.parquet", {"use_ray": False})
    assert pq.read_table(tmp_path / "out.parquet")["vector"].to_pylist() == [joined.tolist()]


def test_tokenize_without_phrases():
    assert train([["a", "b"]] * 9).tokenize("New  York") == ["New", "York"]
    items = train([[1, 2]] * 9)
    assert items.tokenize([2, 7]) == [2, 7]
    with pytest.raises(raysgns.InputError, match="integer"):
        items.tokenize("2 7")


def test_a_run_that_finds_none_says_so(tmp_path, corpus, caplog):
    model = train(corpus, tmp_path, phrases=3, epochs=1)
    assert "No phrase was found" in caplog.text
    assert fingerprint(model) == fingerprint(train(corpus, epochs=1))
    assert "los" in update(tmp_path, ROWS).wv
    assert any("_" in key for key in train(corpus, phrases=1, phrase_threshold=0.1, epochs=1).wv.index_to_key)
    assert train([["a", "b"]], phrases=1).tokenize("a b") == ["a", "b"]
    with pytest.raises(raysgns.InputError, match="no tokens"):
        train([[], []], phrases=1)


def test_refusals(tmp_path, text):
    with pytest.raises(raysgns.ConfigError, match="phrases joins words"):
        train([[1, 2]] * 9, tmp_path / "integers", phrases=1)
    assert not (tmp_path / "integers").exists()
    with pytest.raises(raysgns.ConfigError, match="phrase_threshold applies only to a run with phrases"):
        train(text, phrase_threshold=0.9)
    train(text, tmp_path / "with", phrases=1, epochs=1)
    for option, value in (("phrases", 0), ("phrases", 2), ("phrase_threshold", 0.9)):
        with pytest.raises(raysgns.ConfigError, match=f"cannot change {option}:"):
            update(tmp_path / "with", ROWS, **{option: value})
    assert "los_angeles" in update(tmp_path / "with", ROWS, phrases=1).wv
    shutil.copytree("tests/storage/models/format-1", tmp_path / "old")
    with pytest.raises(raysgns.ConfigError, match="cannot change phrases:"):
        update(tmp_path / "old", ROWS, phrases=1)


@pytest.mark.parametrize("kind", ["train", "stream"])
def test_a_loss_at_each_step_changes_nothing(tmp_path, text, monkeypatch, little_memory, kind):
    scenario, cluster = (
        Scenario(tmp_path, text, "sgns", kind, phrases=2, num_workers=2),
        SimulatedCluster(monkeypatch, room=2),
    )
    moments = [("count_words", 2), ("counted", 2), ("count_pairs", 2), ("counted", 8), ("share", 5), ("read", 2)]

    def lose(call):
        if (call.method, cluster.count(call.method)) in [*moments, ("merge", 5)]:
            call.actor.is_dead = True

    cluster.fault = lose
    model = scenario.run(use_ray=True, num_servers=2, checkpoint_seconds=0)
    scenario.check(model)
    assert "los_angeles" in model.wv
    assert (model.report.workers_lost, model.report.servers_lost) == (5, 2)


@pytest.mark.parametrize("kind", ["train", "incremental"])
def test_a_resumed_run_has_the_phrases_of_its_checkpoint(tmp_path, text, kind):
    scenario = Scenario(tmp_path, text, "spherical", kind, phrases=2, num_workers=1, epochs=2)
    with pytest.raises(KeyboardInterrupt):
        scenario.run(on_round=lambda progress: signal.raise_signal(signal.SIGINT))
    assert raysgns.load(scenario.output).tokenize("los angeles") == ["los_angeles"]
    scenario.check(raysgns.resume(scenario.output))
