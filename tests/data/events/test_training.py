"""Training, updating and inferring on event logs."""

import datetime
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import raysgns
from raysgns import ConfigError, InputError
from raysgns.cli import program
from tests.data.events.logs import EVENTS, START, plainly_grouped, planted_log, write_parts
from tests.support import TOPICS, Crash, counts, fingerprint, topic_precision, train, update, write_parquet

LOG = planted_log()


def item_counts(*logs):
    return Counter(item for log in logs for item in log["item"].to_pylist())


def invoke(*arguments):
    result = CliRunner().invoke(program, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize("options", [{}, {"objective": "cbow"}, {"holdout": 0.2}, {"phrases": 1}])
def test_a_log_trains_as_its_sessions_would(options, tmp_path):
    sessions = [items for _, items in plainly_grouped(LOG, datetime.timedelta(hours=1))]
    expected = fingerprint(train(sessions, **options))
    for data in (write_parts(tmp_path, LOG), LOG.to_pandas()):
        assert fingerprint(train(data, **EVENTS, session_gap="1h", **options)) == expected


def test_spaces_around_the_fields_of_a_csv_are_no_part_of_items_or_groups(tmp_path):
    (tmp_path / "log.csv").write_text("user, item\n1, red hat\n1 , scarf \n2,red hat\n2, \n2,scarf\n")
    model = train(tmp_path / "log.csv", group_by="user")
    assert fingerprint(model) == fingerprint(train([["red hat", "scarf"]] * 2))
    assert model.report.events_without_item == 1


def test_workers_get_whole_groups_and_report_each_lack_once(tmp_path):
    lacking = [{"item": "x"}] * 3 + [{"user": 1, "item": "x"}] * 2 + [LOG.to_pylist()[0] | {"item": ""}]
    write_parts(tmp_path, pa.concat_tables([LOG, pa.Table.from_pylist(lacking, LOG.schema)]))
    model = train(tmp_path, **EVENTS, num_workers=3)
    assert counts(model) == item_counts(LOG)
    summary = model.report.summary()
    assert "2,886 events from 3 files, as 120 sequences" in summary
    assert all(f"Skipped  {n} events with no {lack}" in summary for n, lack in [(3, "group"), (2, "time"), (1, "item")])


@pytest.mark.parametrize("in_files", [False, True])
def test_a_log_with_no_whole_event_says_what_they_lack(in_files, tmp_path):
    log = LOG.set_column(2, "time", pa.nulls(len(LOG)))
    with pytest.raises(InputError, match="0 have no group, 2,880 no time"):
        train(write_parts(tmp_path, log) if in_files else log, **EVENTS)


def test_the_summary_tells_when_most_times_are_ties():
    assert "Advice" not in train(LOG, **EVENTS).report.summary()
    assert "2,520 events share their time" in train(LOG, **EVENTS | {"order_by": "visit"}).report.summary()


def test_a_robot_does_not_spoil_the_model(tmp_path, caplog):
    people, steps = planted_log(400), np.arange(1_000_000)
    items = people["item"].take(steps % 50)
    robot = pa.table(
        [np.full(len(steps), -1), steps * 0, pa.array(START + steps, LOG["time"].type), items], LOG.column_names
    )
    write_parts(tmp_path, pa.concat_tables([people, robot]))
    model = train(tmp_path, **EVENTS, session_gap="30m", epochs=5, num_workers=2)
    assert topic_precision(model.wv) > 0.95
    assert model.report.tokens_read == len(people) + 100
    assert "999,900 events of 1 group(s)" in model.report.summary()
    assert "robots" in caplog.text


def test_an_update_takes_each_new_file_once_and_replays_whole_groups(tmp_path):
    logs, model, new = tmp_path / "logs", tmp_path / "model", planted_log(60, seed=1, first_user=100)
    train(write_parts(logs, LOG), model, **EVENTS)
    updated = update(model, write_parts(logs, new, 2, "second"), replay=2.5, num_workers=2)
    assert counts(updated) == item_counts(LOG, new)
    report = updated.report
    assert (report.files_read, report.files_already_trained, report.rows_read) == (2, 3, 60)
    assert report.tokens_replayed == len(LOG)
    assert update(model, logs).report.events_read == 0

    third = planted_log(40, seed=2)
    replayed = update(model, write_parts(logs, third, 1, "third"), replay=1).report.tokens_replayed
    assert replayed % 24 == 0
    assert 0.5 < replayed / len(third) < 1.5

    write_parquet(logs / "part-2.parquet", LOG[:10])
    assert [url[-14:] for url in update(model, logs).report.files_changed] == ["part-2.parquet"]


def test_a_file_with_no_event_yet_is_trained_once_it_has_some(tmp_path):
    logs = tmp_path / "logs"
    logs.mkdir()
    (logs / "a.csv").write_text("user,time,item\n")
    (logs / "b.csv").write_text("user,time,item\n1,1,x\n1,2,y\n")
    train(logs, tmp_path / "model", **EVENTS)
    (logs / "a.csv").write_text("user,time,item\n2,1,x\n2,2,z\n")
    assert counts(update(tmp_path / "model", logs)) == {"x": 2, "y": 1, "z": 1}


def test_a_model_goes_from_sequences_to_events_and_back(tmp_path):
    lists = [items for _, items in plainly_grouped(LOG)]
    train(write_parquet(tmp_path / "lists.parquet", lists), tmp_path / "model")
    model = update(tmp_path / "model", write_parts(tmp_path / "logs", LOG), **EVENTS, replay=1)
    assert model.report.tokens_replayed == len(LOG)
    (tmp_path / "lines.txt").write_text("t0w0 t0w1\n")
    with pytest.raises(InputError, match="set group_by to ''"):
        update(tmp_path / "model", tmp_path / "lines.txt")
    invoke("update", tmp_path / "model", tmp_path / "lines.txt", "--group-by", "", "--replay", 9_999, "--no-ray")
    assert raysgns.load(tmp_path / "model").report.tokens_replayed == 2 * len(LOG)


def test_a_resumed_run_gives_the_same_bytes(tmp_path):
    def crash(progress):
        if progress.round == 2:
            raise Crash

    logs = write_parts(tmp_path / "logs", LOG)
    options = EVENTS | {"objective": "spherical", "num_workers": 2, "checkpoint_seconds": 0}
    with pytest.raises(Crash):
        train(logs, tmp_path / "model", **options, on_round=crash)
    resumed = raysgns.resume(tmp_path / "model")
    assert fingerprint(resumed) == fingerprint(train(logs, **options))
    assert resumed.report.events_read == len(LOG)


def test_validation_and_features_work_on_events(tmp_path):
    held = planted_log(30, seed=5)
    features = pa.table({"item": ["t0w0", "new"], "topic": ["t0", "t0"]})
    model = train(LOG, **EVENTS, validation=write_parts(tmp_path / "events", held), features=features)
    lists = write_parquet(tmp_path / "lists.parquet", [items for _, items in plainly_grouped(held)])
    plain = train([items for _, items in plainly_grouped(LOG)], validation=lists, features=features)
    assert model.report.held_out == plain.report.held_out != []
    assert np.array_equal(model.wv["new"], plain.wv["new"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (EVENTS | {"incremental": True}, "Turn incremental off"),
        (EVENTS | {"tokenizer": "words"}, "tokenizer applies only to a run without group_by"),
        ({"order_by": "time"}, "order_by applies only to a run with group_by"),
    ],
)
def test_options_that_cannot_apply_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        train(LOG, **options)


def test_each_group_is_a_document(tmp_path):
    logs, model = write_parts(tmp_path / "logs", LOG), tmp_path / "model"
    flags = ["--objective=spherical", "--column=item", "--order-by=time", "--vector-size=16", "--no-ray", "--epochs=1"]
    invoke("train", logs, "-o", model, *flags, "--group-by", "user", "--group-by", "visit")
    assert set(raysgns.load(model).dv.index_to_key) == {f"{user}/{visit}" for user in range(120) for visit in range(3)}
    with pytest.raises(ConfigError, match="keyed by several columns"):
        update(model, LOG, group_by="user")
    by_user = train(logs, **EVENTS | {"group_by": ["user", "visit"]}, id_column="user", objective="spherical")
    assert sorted(by_user.dv.index_to_key) == list(range(120))


def test_users_get_vectors_in_training_and_by_inference(tmp_path):
    model = train(LOG, tmp_path / "model", **EVENTS, session_gap="1h", objective="spherical", epochs=20)
    assert (len(model.dv), model.report.documents_repeated) == (120, 240)
    assert np.mean([model.dv.most_similar(user, topn=1)[0][0] % TOPICS == user % TOPICS for user in range(120)]) > 0.95
    labels = write_parquet(tmp_path / "labels.parquet", {"user": range(120), "label": np.arange(120) % TOPICS})
    assert raysgns.evaluate(model, labels=labels)["documents"]["scored"] == 120

    new = planted_log(12, seed=3, first_user=600)
    users, histories = zip(*plainly_grouped(new), strict=True)
    vectors = model.infer(histories)
    assert ((vectors @ model.dv.vectors.T).argmax(axis=1) % TOPICS).tolist() == [user % TOPICS for user in users]
    assert np.array_equal(model.infer(new.to_pandas()), vectors)
    assert np.array_equal(model.infer(pa.table({"user": users, "history": histories})), vectors)
    lists = write_parquet(tmp_path / "lists.parquet", {"user": users, "item": histories})
    for data in (write_parts(tmp_path / "new", new), lists):
        invoke("infer", tmp_path / "model", data, "-o", tmp_path / "out.parquet", "--no-ray")
        written = pq.read_table(tmp_path / "out.parquet")
        assert written["key"].to_pylist() == list(users)
        assert written["vector"].to_pylist() == vectors.tolist()


def test_a_log_that_was_not_grouped_does_not_train_in_silence(tmp_path, caplog):
    items = LOG["item"].to_pylist()
    with pytest.raises(InputError, match=r"Only 0.14% of the tokens \(4 of 2,884\) .* set group_by"):
        train(pa.table({"item": [*items, "bank charges", "gift card"]}), column="item")
    with pytest.raises(InputError, match=r"Only 0% of the tokens .* set group_by"):
        train(LOG, column="item")
    with pytest.raises(InputError, match="set group_by"):
        train(LOG, column="user")
    caplog.clear()
    model = train(pa.table({"item": items + ["gift card"] * 360}), column="item")
    assert all(
        "Only 20% of the tokens" in text and "group_by" in text for text in (caplog.text, model.report.summary())
    )
