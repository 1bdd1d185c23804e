import datetime

import numpy as np
import pyarrow as pa
import pytest

import raysgns
from raysgns.data.events.recency import Timeline, TokenTimes
from raysgns.errors import ConfigError, InputError
from raysgns.objectives.base import Pairs
from raysgns.objectives.next_item import NextItem
from raysgns.options.config import Config
from tests.support import Crash, aisle_sessions, fingerprint, train, update, write_parquet

ITEMS = 60
NEXT_ITEM = {"objective": "next-item", "negative": 32, "epochs": None}
EVENTS = {"group_by": "session", "order_by": "time", "column": "item"}
DAY = 86_400
FIRST_DAY = 19_000


def walks(rows=600, step=1, first=0, seed=0):
    """Each goes round a ring of items, so only a model that knows the order can tell what comes next."""
    starts = np.random.default_rng(seed).integers(ITEMS, size=rows)
    return (first + (starts[:, None] + step * np.arange(4)) % ITEMS).tolist()


def share_right(model, step=1, first=0):
    rows = [[first + (start + step * k) % ITEMS for k in range(3)] for start in range(ITEMS)]
    lists = model.recommend(histories=[row[:-1] for row in rows], topn=1)
    return np.mean([best[0][0] == row[-1] for row, best in zip(rows, lists, strict=True)])


def log_of(*days, first_day=0):
    """A day's sessions are spread over its hours."""
    events = [
        {"session": 10_000 * day + number, "item": item, "time": DAY * (FIRST_DAY + day + number / len(rows)) + place}
        for day, rows in enumerate(days, first_day)
        for number, row in enumerate(rows)
        for place, item in enumerate(row)
    ]
    return pa.Table.from_pylist(events)


@pytest.mark.parametrize("options", [{}, {"threads": 2}, {"num_workers": 4}, {"incremental": True, "epochs": 3}])
def test_it_learns_what_comes_next(options):
    assert share_right(train(walks(), **NEXT_ITEM | options)) > 0.9


def test_skip_gram_comes_first_and_each_stage_has_its_own_schedule():
    seen = []
    report = train(walks(), **NEXT_ITEM, holdout=0.1, on_epoch=seen.append).report
    rates = [point.learning_rate for point in report.curve]
    assert rates == pytest.approx([*np.linspace(1, 0.1, 10), *np.linspace(0.3, 0.06, 5)])
    assert [progress.done for progress in seen] == pytest.approx(np.arange(1, 16) / 15)
    losses = [point.loss for point in report.held_out]
    assert len(losses) == 5 and losses[-1] < losses[0]


def test_a_run_that_is_stopped_in_its_start_still_has_rows_on_the_sphere():
    model = train(walks(), **NEXT_ITEM, on_epoch=lambda progress: progress.epoch == 4)
    np.testing.assert_allclose(np.linalg.norm(model.table("context").vectors, axis=1), 1, rtol=1e-4)


@pytest.mark.parametrize("epoch", [4, 5, 6])  # the checkpoint is in the start, at its end, or after it
def test_a_resume_gives_the_same_bytes_in_any_stage(tmp_path, epoch):
    log = write_parquet(tmp_path / "log.parquet", log_of(walks(100), walks(100, step=7)))
    options = NEXT_ITEM | EVENTS | {"half_life": "12h", "epochs": 3, "checkpoint_seconds": 0}

    def crash(progress):
        if progress.epoch == epoch:
            raise Crash

    with pytest.raises(Crash):
        train(log, tmp_path / "model", on_epoch=crash, **options)
    assert fingerprint(raysgns.resume(tmp_path / "model")) == fingerprint(train(log, num_servers=2, **options))


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("is_file", [False, True])
def test_with_half_life_the_last_day_outweighs_many_before(tmp_path, is_file, workers):
    log = log_of(*(walks(300, seed=seed) for seed in range(4)), walks(300, step=7))
    log = write_parquet(tmp_path / "log.parquet", log) if is_file else log
    model = train(log, **NEXT_ITEM | EVENTS, num_workers=workers, half_life=datetime.timedelta(hours=8))
    assert share_right(model, step=7) > 0.8


def test_without_half_life_the_most_events_win():
    log = log_of(*(walks(300, seed=seed) for seed in range(4)), walks(300, step=7))
    assert share_right(train(log, **NEXT_ITEM | EVENTS), step=1) > 0.8


def test_an_empty_history_gets_what_is_popular_now():
    log = log_of(*(walks(300, seed=seed) for seed in range(4)), walks(300, first=100))
    model = train(log, **NEXT_ITEM | EVENTS, half_life="4h")
    assert all(item >= 100 for item, _ in model.recommend([]))


@pytest.mark.parametrize(
    "later",
    [[], [10**6] * 30, np.arange(100, 300, 5)],
    ids=["nothing", "a wrong clock", "stragglers"],
)
def test_ages_count_from_the_end_of_the_log(later):
    hours = np.concatenate([np.linspace(0, 100, 5_001), later])
    shards = [TokenTimes(3_600), TokenTimes(3_600)]
    for times, part in zip(shards, np.array_split(hours, 2), strict=True):
        times.append(pa.array([3_600 * part]), np.ones(len(part), bool))
    present = Timeline.joined([times.timeline for times in shards]).present()
    recency = np.concatenate([times.recency(present) for times in shards])
    np.testing.assert_allclose(recency, 0.5 ** np.maximum(100 - hours, 0), rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"half_life": "6"}, "one of the units"),
        ({"half_life": "0h"}, "above 0"),
        ({"half_life": "6h", "order_by": None}, "only to the objective next-item with group_by and order_by"),
        ({"half_life": "6h", "objective": "sgns"}, "only to the objective next-item"),
    ],
)
def test_a_half_life_that_cannot_apply_is_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        train(log_of(walks(10)), **NEXT_ITEM | EVENTS | options)


def test_half_life_refuses_times_whose_unit_is_unknown():
    log = pa.table({"session": [1, 1], "item": [1, 2], "time": [19_000, 19_001]})
    with pytest.raises(InputError, match="Set time_format"):
        train(log, **NEXT_ITEM | EVENTS, half_life="6h")


def test_nights_learn_new_items_and_expire_old_ones(tmp_path):
    options = NEXT_ITEM | EVENTS | {"half_life": "12h", "expire_after": 2, "vector_size": 16, "min_count": 1}
    for day in range(3):
        write_parquet(tmp_path / "log" / f"{day}.parquet", log_of(walks(first=100 * day), first_day=day))
        model = raysgns.refresh(tmp_path / "model", tmp_path / "log", use_ray=False, threads=1, **options)
        assert share_right(model, first=100 * day) > 0.9
    assert model.report.tokens_replayed
    assert min(model.wv.index_to_key) == 100
    model = raysgns.remove(tmp_path / "model", [202])
    assert 202 not in dict(model.recommend([200, 201], topn=200))


def test_an_update_keeps_what_was_learnt_and_the_gate_refuses_one_that_does_not(tmp_path):
    validation = write_parquet(tmp_path / "validation.parquet", walks(100, seed=1))
    train(write_parquet(tmp_path / "first.parquet", walks()), tmp_path / "model", **NEXT_ITEM)
    gate = {"validation": validation, "max_loss_rise": 1.0}
    model = update(tmp_path / "model", walks(first=100), **gate)
    assert share_right(model) > 0.9 and share_right(model, first=100) > 0.9
    with pytest.raises(raysgns.GateError, match="held-out loss"):
        update(tmp_path / "model", walks(3_000, step=7), replay=0, **gate)


def test_the_gates_loss_is_the_softmax_of_the_part_before_the_centre():
    words, context = np.random.default_rng(0).normal(size=(2, 6, 5)).astype(np.float32)
    pairs = Pairs(np.arange(4), *np.array([[2], [3], [0], [4]]), np.array([[4, 5]]))
    summed = words[1] + words[0] / 2
    lengths = np.linalg.norm(context, axis=1)
    odds = np.exp(9 * context @ summed / lengths / np.linalg.norm(summed)) * lengths**4
    expected = np.log1p(20 * 256 * odds[4:].mean() / odds[2])
    assert NextItem.losses(Config(objective="next-item"), words, context, pairs) == pytest.approx([expected], rel=1e-4)


def test_an_aligned_model_recommends_as_it_would_have(tmp_path):
    train(walks(), tmp_path / "other", **NEXT_ITEM, seed=2)
    plain, aligned = (train(walks(), **NEXT_ITEM, align_to=target) for target in (None, tmp_path / "other"))
    assert aligned.report.alignment.mean_cosine > aligned.report.alignment.mean_cosine_before + 0.3
    assert dict(aligned.recommend([3, 4])) == pytest.approx(dict(plain.recommend([3, 4])), abs=1e-3)


def test_freeze_leaves_old_rows_as_they_were(tmp_path):
    before = train(walks(), tmp_path, **NEXT_ITEM)
    after = update(tmp_path, walks(first=30), freeze=True)
    for table in ("words", "context"):
        assert all(np.array_equal(before.table(table)[item], after.table(table)[item]) for item in range(ITEMS))
    assert len(after.wv) == ITEMS + 30


@pytest.mark.parametrize("workers", [1, 3])
def test_features_place_new_items_and_stand_still_after_the_start(tmp_path, workers):
    items = [100 * aisle + place for aisle in range(1, 7) for place in [*range(20), 99]]
    features = pa.table({"item": items, "aisle": [item // 100 for item in items]})
    model = train(aisle_sessions(), tmp_path, **NEXT_ITEM, features=features, num_workers=workers)
    for aisle in range(1, 7):
        new = model.recommend([100 * aisle], allow=range(199, 700, 100), topn=1)
        assert new[0][0] == 100 * aisle + 99
        assert model.recommend([100 * aisle + 99], topn=1)[0][0] // 100 == aisle
    shown = [
        item % 100 == 99
        for best in model.recommend(histories=[[key] for key in model.wv.index_to_key])
        for item, _ in best
    ]
    assert 0.03 < np.mean(shown) <= 0.1  # each list has room for its aisle's one
    before = model.wv[199]
    assert np.array_equal(update(tmp_path, aisle_sessions(200, seed=1), decay=1e-30).wv[199], before)
