"""evaluate's rankings of next items, against plain loops."""

import datetime
import json
import logging
import math
from collections import Counter, defaultdict

import pyarrow as pa
import pytest
from click.testing import CliRunner

import raysgns
from raysgns.cli import program
from raysgns.evaluation.sequences import baselines
from raysgns.evaluation.sequences.co_occurrence import Constants, CoOccurrence
from tests.support import aisle_sessions, train, write_parquet

START = datetime.datetime(2024, 1, 1)
EARLIER = [*aisle_sessions(400), [777, 101], [777, 101]]  # 777 is under min_count
LATER = [*aisle_sessions(150, seed=1), [101, 777], [101, 999], [999, 100], [101, 102, 101], [5]]
EVENTS = {"group_by": "session", "order_by": "time", "column": "item"}


def as_events(rows, first=0):
    """Row n takes place in hour n. The events come in no useful order."""
    events = [
        {"session": -number, "item": item, "time": START + datetime.timedelta(hours=number, minutes=place)}
        for number, row in enumerate(rows, first)
        for place, item in enumerate(row)
    ]
    return pa.Table.from_pylist(events).sort_by("item")


@pytest.fixture(scope="module")
def model():
    return train(EARLIER, min_count=3)


def plain_rankers(model, counted, recent_rows, half_life, backward_weight, fading):
    keys = list(dict.fromkeys([*model.wv, *(item for row in counted for item in row)]))
    recent, near = Counter(item for row in counted[-recent_rows:] for item in row), defaultdict(Counter)
    for age, row in enumerate(counted[::-1]):
        weight = 0.5 ** (age / (half_life or math.inf))
        for i, first in enumerate(row):
            for j, second in enumerate(row):
                if first != second and abs(i - j) <= 10:
                    near[first][second] += weight * (1 if j > i else backward_weight) / abs(i - j)

    def by_pairs(history):
        last = [item for item in history if item in keys][::-1][:10]
        shares = [(fading**age / near[item].total(), near[item]) for age, item in enumerate(last) if near[item].total()]
        popular = sorted(keys, key=lambda key: -recent[key]) if half_life else keys
        return sorted(popular, key=lambda key: -round(sum(share * pairs[key] for share, pairs in shares), 10))

    return keys, {
        "model": lambda history: [key for key, _ in model.recommend(history)],
        "popularity": lambda history: keys,
        "recent_popularity": lambda history: sorted(keys, key=lambda key: -recent[key]),
        "co_occurrence": by_pairs,
    }


@pytest.mark.parametrize("constants", [None, Constants(100, 0.25, 0.9)])
def test_every_figure_is_that_of_a_plain_loop(model, monkeypatch, constants):
    if constants:
        monkeypatch.setattr(CoOccurrence, "best_constants", lambda *_: constants)
    monkeypatch.setattr(baselines, "_RECENT_ROWS", 20)
    scores = raysgns.evaluate(model, sequences=LATER, trained_on=EARLIER, topn=4)["sequences"]

    keys, rankers = plain_rankers(model, EARLIER, 20, **scores["co_occurrence_constants"])
    rows = LATER[:-1]
    for name, ranker in rankers.items():
        lists = [[key for key in ranker(row[:-1]) if key not in row[:-1]][:4] for row in rows]
        ranks = [best.index(row[-1]) + 1 for best, row in zip(lists, rows, strict=True) if row[-1] in best]
        assert scores["rankings"][name] == pytest.approx(
            {
                "hit_rate": len(ranks) / len(rows),
                "mrr": sum(1 / rank for rank in ranks) / len(rows),
                "ndcg": sum(1 / math.log2(rank + 1) for rank in ranks) / len(rows),
                "catalogue_coverage": len({key for best in lists for key in best}) / len(keys),
            }
        ), name
    assert (scores["ranked"], scores["repeated_targets"]) == (len(rows), 1)
    assert scores["unknown_targets"] == sum(row[-1] not in model.wv for row in rows) >= 2
    assert scores["rankings"]["model"]["hit_rate"] > 3 * scores["rankings"]["popularity"]["hit_rate"]


def test_co_occurrence_takes_the_constants_that_suit_the_log():
    """What follows an item has changed lately, and what stands before it is no guide to what comes next."""
    earlier = [[item, item + 100] for item in range(20)] * 150 + [[item, item + 200] for item in range(20)] * 50
    later = [[item, item + 200] for item in range(20)]
    model = train(earlier, epochs=1)
    scores = raysgns.evaluate(model, sequences=later, trained_on=earlier, topn=1)["sequences"]
    assert scores["rankings"]["co_occurrence"]["hit_rate"] == 1
    assert scores["co_occurrence_constants"]["half_life"] <= 1_000
    earlier = [[item + 100, item] for item in range(20)] * 9 + later
    scores = raysgns.evaluate(model, sequences=later, trained_on=earlier, topn=1)["sequences"]
    assert scores["rankings"]["co_occurrence"]["hit_rate"] == 1
    assert scores["co_occurrence_constants"]["backward_weight"] == 0


def test_a_log_split_by_time_scores_as_its_two_halves(model, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(baselines, "_RECENT_ROWS", 20)
    log, time = as_events(EARLIER + LATER), START + datetime.timedelta(hours=len(EARLIER))
    log = pa.concat_tables([log, pa.Table.from_pylist([{"session": 1, "item": 5}], log.schema)])
    expected = raysgns.evaluate(model, sequences=LATER, trained_on=EARLIER)["sequences"]
    model.save(tmp_path / "model")
    arguments = ["evaluate", tmp_path / "model", "--sequences", write_parquet(tmp_path / "log.parquet", log)]
    arguments += [f"--{name.replace('_', '-')}={value}" for name, value in EVENTS.items()]
    arguments = [*map(str, arguments), "--split-time", time.isoformat()]

    found = json.loads(CliRunner().invoke(program, [*arguments, "--json"]).stdout)["sequences"]

    for name, figures in expected["rankings"].items():
        assert found["rankings"][name] == pytest.approx(figures)
    assert found["hit_rate"] == expected["hit_rate"]
    assert found["baselines_counted"] == {"from": "the earlier events", "rows": len(EARLIER)}
    text = CliRunner().invoke(program, arguments).stdout
    assert f"co-occurrence      hit rate@10 {found['rankings']['co_occurrence']['hit_rate']:.4f}" in text
    assert "1 events without time" in text
    with caplog.at_level(logging.WARNING, "raysgns"):
        raysgns.evaluate(model, sequences=log, split_time=time, **EVENTS)
        assert "flatter" not in caplog.text
        raysgns.evaluate(train(log, **EVENTS), sequences=log, split_time=time)
        assert "flatter" in caplog.text


def test_a_sequence_that_crosses_the_split_is_scored_whole_and_counted_up_to_it():
    log = pa.table({"session": [1, 1, 1, 2, 2], "item": [*"abcab"], "time": [1, 2, 5, 3, 4]})
    scores = raysgns.evaluate(train([[*"aabbd"]]), sequences=log, split_time=5, **EVENTS)["sequences"]
    assert (scores["ranked"], scores["unknown_targets"], scores["baselines_counted"]["rows"]) == (1, 1, 2)
    assert scores["rankings"]["co_occurrence"]["hit_rate"] == 0


@pytest.mark.parametrize("are_events", [False, True])
def test_the_baselines_count_the_models_own_files_while_they_are_there(tmp_path, are_events):
    path = write_parquet(tmp_path / "day.parquet", as_events(EARLIER) if are_events else {"items": EARLIER})
    model = train(path, **(EVENTS if are_events else {}))
    expected = raysgns.evaluate(model, sequences=LATER, trained_on=EARLIER)["sequences"]
    for later in [write_parquet(tmp_path / "later.parquet", {"items": LATER}), *[as_events(LATER, 999)] * are_events]:
        found = raysgns.evaluate(model, sequences=later)["sequences"]
        assert found["baselines_counted"] == {"from": "the model's files", "rows": len(EARLIER)}
        assert found["rankings"]["co_occurrence"] == pytest.approx(expected["rankings"]["co_occurrence"])
    path.unlink()
    found = raysgns.evaluate(model, sequences=LATER)["sequences"]
    assert found["baselines_counted"] == {"from": "the scored rows without their last items", "rows": len(LATER) - 1}


def test_no_baseline_sees_the_item_that_it_is_to_predict():
    """Each last item is in no other row, so only a leak could give it."""
    rows = [[1, 2, 3, 1_000 + number] for number in range(200)]
    model = train(rows, holdout=0.2)
    for asked in ({"sequences": rows, "only_held_out": True}, {"sequences": [[1, 2, 5_000]]}):
        rankings = raysgns.evaluate(model, topn=500, **asked)["sequences"]["rankings"]
        assert [figures["hit_rate"] for figures in rankings.values()] == [0] * 5


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"sequences": LATER, "split_time": 5}, "needs events"),
        ({"sequences": LATER, "order_by": "time"}, "only to events"),
        ({"pairs": "men.txt", "split_time": 5}, "only to sequences"),
        ({"sequences": as_events(LATER), "split_time": "soon"} | EVENTS, "ISO 8601"),
        ({"sequences": as_events(LATER), "split_time": "2030-01-01"} | EVENTS, "None ends at 2030"),
    ],
)
def test_a_mistake_is_named(model, keywords, message):
    with pytest.raises(raysgns.RaysgnsError, match=message):
        raysgns.evaluate(model, **keywords)
