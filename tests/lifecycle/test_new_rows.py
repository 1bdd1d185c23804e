"""An update trains the rows that were neither trained nor rejected before, whatever files they are now in."""

import gzip
import itertools
import os
import random
import shutil
from collections import Counter
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raysgns
from raysgns import InputError
from raysgns.files.file import File
from raysgns.lifecycle.run_files import RunFiles
from raysgns.storage.history import history
from tests.support import QUICK, Crash, counts, run_cli, train, update, write_parquet
from tests.web import SIGNATURE, web_server


def day(number, rows=50):
    return [f"day{number} line{number}-{line} all" for line in range(rows)]


def alike(number, rows=50):
    return [f"day{number} all all"] * rows


def baskets(number, rows=300):
    """Most of them come on other days too."""
    draw = random.Random(number)
    return [" ".join(f"item{int(draw.paretovariate(0.7)) % 40}" for _ in range(2)) for _ in range(rows)]


def verdicts(number, rows=60):
    return random.Random(number).choices(["ok ok", "fail fail", "try again"], k=rows)


def cycle(number, kinds=20):
    """As a health check writes. Each day is longer, and some begin at another point."""
    return [f"check{(number % 3 + line) % kinds} passed" for line in range(200 + 37 * number)]


def shuffled(rows):
    return random.Random(0).sample(rows, len(rows))


def keys(*days):
    return Counter(key for rows in days for row in rows for key in row.split())


any_rows = pytest.mark.parametrize("rows_of", [day, alike, baskets, verdicts])


class Folder:
    def __init__(self, root):
        self.path = root / "logs"
        self.model = root / "model"

    def write(self, name, rows):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".parquet"):
            return write_parquet(path, rows, row_group_size=32)
        content = "".join(f"{row}\n" for row in rows).encode()
        path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return path

    def replace_all(self, files):
        shutil.rmtree(self.path, ignore_errors=True)
        for name, rows in files.items():
            self.write(name, rows)

    def refresh(self, **options):
        return raysgns.refresh(self.model, self.path, **QUICK | {"epochs": 1, "keep_versions": 3} | options)

    def counts(self, files, **options):
        self.replace_all(files)
        return counts(self.refresh(**options))


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@any_rows
def test_rows_are_known_when_they_are_compressed_joined_converted_and_parted(folder, rows_of):
    a, b, c = map(rows_of, range(3))
    folder.counts({"a.txt": a, "b.txt": b})
    assert folder.counts({"a.txt.gz": a, "b.txt": b}, strict=True) == keys(a, b)
    assert folder.counts({"all.parquet": b + c + a}) == keys(a, b, c)
    mixed = shuffled(a + b + c)
    assert folder.counts({"x.parquet": mixed[::2], "y.parquet": mixed[1::2]}) == keys(a, b, c)


@any_rows
def test_days_that_are_much_alike_are_all_new(folder, rows_of):
    days = [[*rows_of(number), "ok ok", "same basket"] for number in range(5)]
    for last in range(5):
        files = {f"{number}.txt": days[number] for number in range(max(last - 2, 0), last + 1)}
        assert folder.counts(files) == keys(*days[: last + 1])


def test_the_same_basket_on_another_day_is_another_row(folder):
    for number in range(3):
        write_parquet(folder.path / f"{number}.parquet", {"day": [number], "text": ["milk bread"]})
        assert counts(folder.refresh()) == {"milk": number + 1, "bread": number + 1}


@any_rows
def test_a_log_that_grows_and_one_that_is_replaced(folder, rows_of):
    a, b, c, d = map(rows_of, range(4))
    folder.counts({"app.log": a})
    assert folder.counts({"app.log": a + b}) == keys(a, b)
    assert folder.counts({"app.log": c}) == keys(a, b, c)
    assert folder.counts({"app.log": d, "app.log.1.gz": c + a[:5]}) == keys(a, b, c, d, a[:5])


@pytest.mark.parametrize(
    ("edit", "new"),
    [
        (lambda rows: [*rows[:20], "edited row", *rows[21:]], ["edited row"]),
        (lambda rows: shuffled(rows[::3]), []),
        (lambda rows: rows[35:] + day(1), day(1)),
        (lambda rows: day(1) + rows, day(1)),
        (lambda rows: sorted(rows[2:] + day(1)), day(1)),
    ],
    ids=["changed", "filtered", "window", "newest first", "sorted"],
)
@pytest.mark.parametrize("name", ["a.txt", "b.txt"])
def test_only_the_new_rows_of_an_edited_file_are_trained(folder, edit, new, name):
    folder.counts({"a.txt": day(0)})
    assert folder.counts({name: edit(day(0))}) == keys(day(0), new)


def test_files_that_are_joined_while_they_are_still_there(folder):
    parts = {"0.parquet": day(0), "1.parquet": alike(1)}
    joined = {"all.parquet": shuffled(day(0) + alike(1) + day(2))}
    folder.counts(parts)
    expected = keys(day(0), alike(1), day(2))
    assert folder.counts(parts | joined | {"2.parquet": day(2)}) == folder.counts(joined) == expected
    assert folder.counts(joined | parts) == expected


@pytest.mark.parametrize("workers", [1, 3])
def test_a_first_training_counts_a_log_and_its_copies_once_and_hashes_the_rest_on_the_way(folder, workers):
    files = {"app.log": day(0) + day(1), "app.log.1.gz": day(0), "b.txt": day(2), "c.txt.gz": day(3, 3_000)}
    expected = keys(day(0), day(1), day(2), day(3, 3_000))
    assert folder.counts(files, num_workers=workers) == expected
    assert folder.counts({"all.txt": day(3, 3_000) + shuffled(day(0) + day(1) + day(2))}) == expected


@pytest.mark.parametrize("options", [{}, {"num_workers": 3}, {"incremental": True}], ids=str)
@pytest.mark.parametrize("order", [list, shuffled])
def test_a_first_training_counts_once_what_was_joined_while_its_parts_are_still_there(folder, order, options):
    files = {"0.txt": day(0), "1.txt.gz": day(1), "2.txt": day(2), "all.txt": order(day(3) + day(0) + day(1))}
    expected = keys(*map(day, range(4)))
    assert folder.counts(files, **options) == expected
    assert folder.refresh().outcome == "idle"
    folder.replace_all({"all.txt": files["all.txt"], "2.txt": day(2), "4.txt": day(4)})
    model = folder.refresh(replay=9)
    assert (counts(model), model.report.tokens_replayed) == (expected + keys(day(4)), expected.total())


def test_a_first_training_compares_files_whose_addresses_it_may_not_store(folder):
    with web_server(None) as web:
        web.files["/private/a.txt"] = "\n".join(day(0)).encode()
        web.files["/private/b.txt"] = "\n".join(day(1) + day(0)).encode()
        model = train([f"{web.url}{path}?X-Amz-Signature={SIGNATURE}" for path in web.files], folder.model)
    assert counts(model) == keys(day(0), day(1))


def test_a_first_training_that_was_killed_before_it_compared_its_files_is_resumed(folder, monkeypatch):
    folder.replace_all({"0.txt": day(0), "all.txt": day(1) + day(0)})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFiles, "compare", mock.Mock(side_effect=KeyboardInterrupt))
        train(folder.path, folder.model)
    assert counts(raysgns.resume(folder.model)) == keys(day(0), day(1))


@pytest.mark.parametrize("nights", [[4], [1, 4], [1, 2, 3, 4]], ids=str)
@pytest.mark.parametrize(("length", "step"), [(150, 50), (2_010, 2_000)])
@pytest.mark.parametrize(("kept", "direction"), [(1, 1), (4, 1), (1, -1), (4, -1)])
def test_exports_that_overlap_count_once_however_many_arrive_together(folder, nights, length, step, kept, direction):
    rows = day(0, 3 * step + length)
    exports = [(f"{number * 3 % 4}.txt", rows[number * step :][:length][::direction]) for number in range(4)]
    for before, night in itertools.pairwise([0, *nights]):
        files = dict(exports[max(min(before, night - kept), 0) : night])
        assert folder.counts(files) == keys(rows[: (night - 1) * step + length])


def test_a_shuffled_part_of_a_file_that_has_gone_is_old_though_few_of_its_rows_are_rare(folder):
    rows = day(0, 8) + alike(0, 40) + ["ok ok"] * 6 + ["try again"] * 4
    folder.counts({"a.txt": rows})
    assert folder.counts({"b.txt": shuffled(rows[5:20] + rows[-8:-2])}) == keys(rows)


@pytest.mark.parametrize("is_kept", [False, True])
def test_events_with_times_are_known_in_a_shuffled_export_that_is_mostly_new(folder, is_kept):
    events = pa.table({"user": np.arange(500) // 5, "time": np.arange(500), "item": [f"i{n}" for n in range(500)]})
    folder.path.mkdir()
    pq.write_table(events[:300], folder.path / "0.parquet")
    folder.refresh(group_by="user", order_by="time", column="item")
    pq.write_table(events.take(shuffled(range(200, 500))), folder.path / f"{int(is_kept)}.parquet")
    assert counts(folder.refresh()) == Counter(events["item"].to_pylist())


def test_events_that_two_exports_have_count_once_in_a_first_training(folder):
    events = pa.table({"user": np.arange(300) // 5, "time": np.arange(300), "item": [f"i{n}" for n in range(300)]})
    folder.path.mkdir()
    for number in range(2):
        pq.write_table(events.slice(100 * number, 200), folder.path / f"{number}.parquet")
    model = folder.refresh(group_by="user", order_by="time", column="item")
    assert (counts(model), model.report.rows_read) == (Counter(events["item"].to_pylist()), 60)


@pytest.mark.parametrize("nights", [[5], [1, 2, 3, 4, 5]], ids=str)
@pytest.mark.parametrize("kinds", [2, 20])
@pytest.mark.parametrize("numbers", [range(5), range(4, -1, -1)], ids=["growing", "shrinking"])
def test_days_whose_rows_go_round_in_a_cycle_are_all_new(folder, nights, kinds, numbers):
    days = [cycle(number, kinds) for number in numbers]
    for night in nights:
        assert folder.counts({f"{number}.txt": days[number] for number in range(night)}) == keys(*days[:night])


def test_a_short_file_and_its_copy_that_has_grown_count_once(folder):
    rows = [*day(0, 4), "ok ok", *day(1, 4), "ok ok"]
    assert folder.counts({"a.txt": rows[:5], "b.txt": rows}) == keys(rows)


def test_a_header_that_files_share_is_counted_in_each(folder):
    files = {f"{number}.txt": day(9) + day(number) for number in range(3)}
    assert folder.counts(files) == keys(*files.values())


@pytest.mark.parametrize("rows", [13, 200])
def test_parts_of_one_job_that_got_equal_rows_are_all_counted_and_replayed(folder, rows):
    def parts(number, count):
        return {f"day{number}/part-{part:05}.parquet": alike(number, 6 * rows // count) for part in range(count)}

    days = [alike(number, 6 * rows) for number in range(2)]
    assert folder.counts(parts(0, 2)) == keys(days[0])
    folder.replace_all(parts(0, 3) | parts(1, 2))
    model = folder.refresh(replay=9)
    assert (counts(model), model.report.tokens_replayed) == (keys(*days), keys(days[0]).total())


def test_a_part_that_is_a_copy_of_another_counts_once(folder):
    assert folder.counts({"part-0.parquet": day(0), "part-1.parquet": day(0)}) == keys(day(0))


def test_the_same_rows_in_another_partition_are_other_rows(folder):
    folder.counts({"day=1/part.txt": day(0)})
    assert folder.counts({"day=1/part.txt": day(0), "day=2/part.txt": day(0)}) == keys(day(0), day(0))
    assert folder.counts({"day=2/again.txt": shuffled(day(0)), "day=3/part.txt": day(0)}) == keys(*[day(0)] * 3)


@pytest.mark.parametrize(("cut", "stray"), [(0, ""), (1, ""), (4, ""), (2, "al")])
def test_a_line_that_was_half_written_is_finished(folder, cut, stray):
    path = folder.write("app.log", alike(0, 20))
    os.truncate(path, path.stat().st_size - cut)
    before = counts(folder.refresh())
    assert folder.counts({"app.log": alike(0, 30)}, strict=True) == keys(alike(0, 30), [stray])
    assert before["day0"] == 20


@pytest.mark.parametrize(("answer", "times"), [("new", 2), ("old", 1)])
def test_what_cannot_be_told_stops_the_run_until_it_is_answered(folder, answer, times):
    folder.counts({"a.txt": day(0)})
    folder.replace_all({"b.txt": shuffled(day(0)[:33] + day(1))})
    with pytest.raises(InputError, match=r"b\.txt holds rows of .*a\.txt.*if_unsure"):
        folder.refresh()
    assert run_cli("refresh", folder.model, folder.path, "--no-ray", "--if-unsure", answer).returncode == 0
    assert counts(folder.refresh()) == keys(day(0)[33:], day(1), *[day(0)[:33]] * times)


def test_rejected_rows_stay_out_wherever_they_go(folder):
    folder.counts({"0.txt": day(0)})
    folder.counts({"0.txt": day(0), "1.txt": day(1)})
    raysgns.rollback(folder.model)
    assert folder.counts({"0.txt": day(0), "1.txt.gz": day(1)}) == keys(day(0))
    folder.replace_all({"all.parquet": shuffled(day(0) + day(1) + day(2))})
    model = folder.refresh(replay=9)
    assert (counts(model), model.report.tokens_replayed) == (keys(day(0), day(2)), 150)
    assert counts(folder.refresh(retry_rejected=True)) == keys(day(0), day(1), day(2))


def test_a_new_day_that_comes_with_a_repartition_is_rejected_whole_and_alone(folder):
    old = day(0) + ["ok ok"] * 20
    folder.counts({"0.txt": old})
    parts = {"a.txt": shuffled(old)[::2], "b.txt": shuffled(old)[1::2]}
    folder.counts(parts | {"1.txt": day(1, 5) + ["ok ok"] * 10})
    raysgns.rollback(folder.model)
    assert folder.refresh().report.files_rejected == 1
    folder.replace_all(parts | {"2.txt": day(2)})
    assert folder.refresh(replay=9).report.tokens_replayed == keys(old).total()


def test_a_model_from_memory_has_nothing_to_replay_though_its_first_files_share_rows(folder):
    train(iter(day(0)), folder.model)
    folder.replace_all({"1.txt": day(1), "all.txt": day(2) + day(1)})
    model = update(folder.model, folder.path)
    assert (counts(model), model.config.replay) == (keys(day(0), day(1), day(2)), 0)


def test_a_rollback_from_a_retrain_rejects_the_files_that_only_that_knew(folder):
    folder.counts({"0.txt": day(0)})
    folder.write("1.txt", day(1))
    train(folder.path, folder.model)
    raysgns.rollback(folder.model)
    assert folder.counts({"all.txt": day(0) + day(1) + day(2)}) == keys(day(0), day(2))


def test_rolled_back_features_stay_out(folder, tmp_path):
    table = tmp_path / "features.csv"
    table.write_text("key,kind\nall,a\nday0,a\n")
    folder.counts({"0.txt": day(0)}, features=table)
    table.write_text("key,kind\nall,bad\nday0,a\n")
    assert folder.refresh().outcome == "updated"
    raysgns.rollback(folder.model)
    assert folder.refresh().outcome == "idle"
    assert folder.refresh(retry_rejected=True).outcome == "updated"


def test_a_file_that_is_compressed_while_its_run_is_interrupted_is_trained_in_full(folder):
    def crash(progress):
        if progress.round == 2:
            raise Crash

    folder.counts({"app.log": day(0)})
    folder.write("app.log", day(0) + day(1))
    with pytest.raises(Crash):
        folder.refresh(epochs=4, replay=0, checkpoint_seconds=0, on_round=crash)
    folder.replace_all({"app.log.1.gz": day(0) + day(1)})
    model = folder.refresh(epochs=4, replay=0)
    assert (counts(model), model.report.tokens_trained) == (keys(day(0), day(1)), 4 * 150)


def test_a_run_on_part_of_a_file_is_resumed(folder):
    def crash(progress):
        if progress.round == 3:
            raise Crash

    folder.counts({"0.parquet": day(0)})
    folder.replace_all({"all.parquet": shuffled(day(0) + day(1))})
    with pytest.raises(Crash):
        folder.refresh(incremental=True, batch_tokens=30, checkpoint_seconds=0, on_round=crash, num_workers=2)
    assert counts(raysgns.resume(folder.model)) == keys(day(0), day(1))
    assert folder.refresh().outcome == "idle"


def test_documents_keep_their_positions_when_their_rows_move(folder):
    topics = [f"t{row % 2}a t{row % 2}b t{row % 2}c " * 9 + f"row{row}" for row in range(40)]
    folder.counts({"0.parquet": topics}, objective="spherical", epochs=5)
    folder.replace_all({"all.parquet": shuffled([*topics, "t0a t0b t0c new"])})
    model = folder.refresh(replay=1_000, epochs=20)
    assert model.dv.index_to_key == list(range(41))
    assert all(other % 2 == row % 2 for row in range(40) for other, _ in model.dv.most_similar(row, topn=5))


def test_events_are_known_one_by_one(folder):
    def events(users):
        return [{"user": user, "time": time, "item": f"i{(user + time) % 7}"} for user in users for time in range(4)]

    options = {"group_by": "user", "order_by": "time", "column": "item", "replay": 9}
    folder.path.mkdir()
    (folder.path / "a.csv").write_text(
        "user,time,item\n" + "".join("{user},{time},{item}\n".format(**e) for e in events(range(9)))
    )
    folder.refresh(**options)
    shutil.rmtree(folder.path)
    write_parquet(folder.path / "all.parquet", pa.Table.from_pylist(shuffled(events(range(14)))))
    model = folder.refresh()
    assert counts(model) == Counter(event["item"] for event in events(range(14)))
    assert (model.report.events_read, model.report.tokens_replayed) == (20, 36)


def test_without_the_hashes_old_rows_are_known_in_order_or_by_their_sum(folder, monkeypatch):
    monkeypatch.setattr(history, "MOST_HASHES", 60)
    folder.counts({f"{number}.txt": day(number) for number in range(3)})
    assert len(list(folder.model.glob("rows/*"))) <= 1
    assert folder.counts({"a.txt": day(3) + day(1) + day(0), "2.txt": day(2)}) == keys(*map(day, range(4)))
    rows = shuffled([row for number in range(4) for row in day(number)])
    assert folder.counts({"b.txt": rows}) == keys(rows)
    with pytest.raises(InputError, match="Cannot tell"):
        folder.counts({"c.txt": sorted(rows + day(4))})


def test_a_saved_copy_knows_the_rows_too(folder, tmp_path):
    folder.counts({"0.txt": day(0)})
    folder.refresh().save(tmp_path / "copy")
    raysgns.update(tmp_path / "copy", folder.write("1.txt", day(1)), tmp_path / "other", use_ray=False)
    folder.model = tmp_path / "other"
    assert folder.counts({"all.txt": shuffled(day(0) + day(1) + day(2))}) == keys(day(0), day(1), day(2))


def test_hashes_go_with_the_last_version_that_needs_them(folder):
    for days in range(1, 5):
        folder.counts({"app.log": [row for number in range(days) for row in day(number)]}, keep_versions=2)
    assert len(list((folder.model / "rows").iterdir())) == 2


def test_an_idle_refresh_opens_no_file(folder, monkeypatch):
    folder.counts({"0.txt": day(0), "copy.txt": day(0), "empty.txt": [], "1.txt": day(1)})
    folder.counts({"all.txt": shuffled(day(0) + day(1)), "empty.txt": []})
    monkeypatch.delattr(File, "open")
    monkeypatch.delattr(File, "digest")
    assert folder.refresh().outcome == "idle"


def test_files_that_serve_the_run_otherwise_are_not_trained_on(folder):
    folder.replace_all({"0.txt": day(0), "held/out.txt": ["held out all all"] * 9, "items.csv": ["key,kind", "all,a"]})
    options = {"validation": folder.path / "held", "features": folder.path / "items.csv"}
    with pytest.raises(InputError, match="also given as validation"):
        train(folder.path / "held", validation=folder.path / "held/out.txt")
    assert counts(folder.refresh(**options)) == keys(day(0))
    folder.write("1.txt", day(1))
    assert counts(folder.refresh()) == keys(day(0), day(1))


@pytest.mark.parametrize(("answer", "replay"), [("InvalidObjectState", 2), ("AccessDenied", None)])
def test_replay_skips_a_file_that_was_archived_or_if_it_was_not_asked_for_any(folder, answer, replay):
    with web_server(None, is_archive=True) as web:
        web.files["/bucket/a.txt"] = "\n".join(day(0)).encode()
        options = {"storage_options": {"anon": True, "endpoint_url": web.url}}
        train("s3://bucket/a.txt", folder.model, **options)
        update(folder.model, folder.write("1.txt", day(1)), **options)
        web.manner = answer
        model = update(folder.model, folder.write("2.txt", day(2)), replay=replay, **options)
    assert (counts(model), model.report.files_gone) == (keys(*map(day, range(3))), ["s3://bucket/a.txt"])
