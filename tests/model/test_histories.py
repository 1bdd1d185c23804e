"""infer of histories, the rule that tells them from texts, and the commands that take files of them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import raysgns
from raysgns import recommending
from raysgns.cli import program
from tests.support import aisle_sessions, train, write_parquet

SESSIONS = aisle_sessions(60)
NAMED = [[f"sku{item}" for item in row] for row in SESSIONS]
EVENTS = pa.table(
    {
        "user": [user for user, row in enumerate(NAMED) for _ in row],
        "time": [time for row in NAMED for time in range(len(row))],
        "item": [item for row in NAMED for item in row],
    }
)
AS_EVENTS = {"group_by": "user", "order_by": "time", "column": "item"}


def are_histories(model, *rows, **keywords):
    return model.infer(*rows, **keywords).shape[1] == model.table("candidates").vector_size


def test_what_a_model_was_trained_on_tells_what_it_is_given(caplog):
    assert are_histories(train(EVENTS, **AS_EVENTS), NAMED[:2])
    documents = train(EVENTS, objective="spherical", **AS_EVENTS)
    assert not are_histories(documents, NAMED[:2])
    assert are_histories(documents, histories=NAMED[:2])
    named = train(NAMED)
    assert are_histories(named, [{"sku101": 2}])
    assert are_histories(named, histories=NAMED[:2])
    assert "plain lists" not in caplog.text
    numbered = train(SESSIONS)
    assert are_histories(numbered, SESSIONS[:2]) and are_histories(numbered, SESSIONS[:2])
    assert caplog.text.count("These are taken for histories") == 1


def test_a_table_of_events_gives_each_users_vector():
    model = train(EVENTS, **AS_EVENTS)
    shuffled = EVENTS.take(np.random.default_rng(0).permutation(len(EVENTS)))
    assert np.array_equal(model.infer(shuffled), model.infer(NAMED))
    assert model.recommend(histories=shuffled.to_pandas()) == model.recommend(histories=NAMED)


@pytest.fixture(scope="module")
def next_item():
    return train(EVENTS, objective="next-item", **AS_EVENTS)


def test_a_historys_vector_is_the_direction_of_its_weighted_rows(next_item):
    words = next_item.wv
    history = [*words.index_to_key[:25], "unknown"]
    sums = [(1 / np.arange(20, 0, -1)) @ words[history[5:25]], words[history[0]] + 3 * words[history[1]]]
    vectors = next_item.infer([history, {history[0]: 2, history[1]: 6}], popularity=0.5)
    assert vectors == pytest.approx(np.array([[*row / np.linalg.norm(row), 0.5] for row in sums]), abs=1e-5)


@pytest.mark.parametrize("popularity", [1, 0.25])
def test_the_inner_product_with_the_candidates_ranks_as_recommend_does(next_item, popularity):
    histories = [*NAMED[:5], {"sku101": 1, "sku302": 3}, ["unknown"]]
    candidates = next_item.table("candidates")
    products = next_item.infer(histories, popularity=popularity) @ candidates.vectors.T
    found = next_item.recommend(histories=histories, popularity=popularity)
    for history, row, best in zip(histories, products, found, strict=True):
        scored = [(key, score) for key, score in zip(candidates, row, strict=True) if key not in history]
        assert_same({0: best}, {0: sorted(scored, key=lambda pair: -pair[1])[:10]})
        assert best == next_item.recommend(history, popularity=popularity)


def test_every_event_of_a_history_is_read_though_training_let_old_ones_fade(tmp_path):
    log = EVENTS.set_column(1, "time", pa.array(np.arange(len(EVENTS)) * 3_600, pa.timestamp("s")))
    model = train(log, tmp_path / "model", objective="next-item", half_life="1d", **AS_EVENTS)
    expected = dict(enumerate(model.recommend(histories=NAMED)))
    for table in (log, {"items": NAMED}):
        assert_same(written(tmp_path / "model", write_parquet(tmp_path / "in.parquet", table)), expected)


def test_a_model_of_pairs_ranks_one_key_as_recommend_does_and_says_so(caplog):
    model = train(SESSIONS)
    candidates = model.table("candidates")
    one, none = model.infer(histories=[[101], [999]]) @ candidates.vectors.T
    expected = {key: score for key, score in zip(candidates, one, strict=True) if key != 101}
    assert dict(model.recommend([101], topn=1_000)) == pytest.approx(expected, abs=1e-5)
    assert [key for key, _ in model.recommend([])] == [
        candidates.index_to_key[place] for place in np.argsort(-none, kind="stable")[:10]
    ]
    assert "only for a history of one key" in caplog.text
    assert model.infer(histories=[]).shape == (0, candidates.vector_size)


def test_mistakes_are_named():
    model = train(SESSIONS)
    for call, message in [
        (lambda: model.infer(), "one list"),
        (lambda: model.infer(texts=[[1]], histories=[[1]]), "one list"),
        (lambda: model.infer(histories=[101, 102]), "101 is not"),
        (lambda: model.infer(histories={7: [101]}), "values"),
        (lambda: model.infer(histories=[[101]], epochs=3), "no training"),
        (lambda: model.infer(texts=[[101]], popularity=0), "applies to histories"),
    ]:
        with pytest.raises(raysgns.RaysgnsError, match=message):
            call()


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    train(EVENTS, folder / "events", **AS_EVENTS)
    train(SESSIONS, folder / "lists")
    return folder


def run(*arguments):
    return CliRunner().invoke(program, [*map(str, arguments), "--no-ray"])


def written(model, source, *flags):
    output = source.with_name("out.parquet")
    result = run("recommend", model, "--histories", source, "-o", output, *flags)
    assert result.exit_code == 0, (result.output, result.exception)
    table = pq.read_table(output)
    assert table.column_names == ["key", "items", "scores"]
    return {row["key"]: list(zip(row["items"], row["scores"], strict=True)) for row in table.to_pylist()}


def assert_same(found, expected):
    assert list(found) == list(expected)
    for key, scored in expected.items():
        assert list(dict(found[key])) == list(dict(scored))
        assert dict(found[key]) == pytest.approx(dict(scored), abs=1e-4)


def test_a_log_gives_each_users_items(folders, tmp_path, monkeypatch):
    monkeypatch.setattr(recommending, "_HISTORIES_A_TASK", 7)
    model = raysgns.load(folders / "events")
    log = EVENTS.take(np.random.default_rng(0).permutation(len(EVENTS)))
    source = write_parquet(tmp_path / "log.parquet", log.append_column("shop", [np.array(log["user"]) // 100]))
    assert_same(written(folders / "events", source), dict(enumerate(model.recommend(histories=NAMED))))

    (tmp_path / "stock.txt").write_text("sku100\nsku101\nsku200\nsku300\n")
    flags = ["--allow", tmp_path / "stock.txt", "--exclude", "sku200", "--repeats", "--popularity", 0, "--topn", 2]
    wishes = {"allow": ["sku100", "sku101", "sku300"], "repeats": True, "popularity": 0, "topn": 2}
    expected = dict(enumerate(model.recommend(histories=NAMED, **wishes)))
    assert_same(written(folders / "events", source, *flags), expected)

    whole = log.sort_by("time")["item"].to_pylist()
    assert_same(
        written(folders / "events", source, "--group-by", "shop", "--repeats"),
        {0: model.recommend(whole, repeats=True)},
    )


def test_lists_give_a_row_each_and_a_model_of_lists_takes_a_log(folders, tmp_path, caplog):
    histories = [[101, 102], [], None, [999, None, 205]]
    expected = raysgns.load(folders / "lists").recommend(histories=histories)
    source = write_parquet(tmp_path / "lists.parquet", {"user": [*"dcba"], "items": histories})
    assert_same(written(folders / "lists", source), dict(zip("dcba", expected, strict=True)))
    source = write_parquet(tmp_path / "lists.parquet", {"age": [1] * 4, "user": [4, 3, 2, 1], "items": histories})
    assert_same(written(folders / "lists", source), dict(enumerate(expected)))
    found = written(folders / "lists", source, "--id-column", "user")
    assert_same(found, dict(zip([4, 3, 2, 1], expected, strict=True)))
    assert "2 of the histories had no known item" in caplog.text
    (source := tmp_path / "log.dat").write_text("7::102::2\n8::205::1\n7::101::1\n")
    flags = ["--delimiter", "::", "--columns", "user,item,time", "--group-by", "user", "--order-by", "time"]
    assert_same(written(folders / "lists", source, *flags, "--column", "item"), {"7": expected[0], "8": expected[3]})
    (source := tmp_path / "lines.txt").write_text("101 102\n205\n")
    assert_same(written(folders / "lists", source, "--list-separator", " "), {0: expected[0], 1: expected[3]})


def test_the_command_infer_writes_each_users_vector(folders, tmp_path):
    source = write_parquet(tmp_path / "log.parquet", EVENTS)
    assert run("infer", folders / "events", source, "-o", tmp_path / "out.parquet").exit_code == 0
    table = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert table["key"] == list(range(len(NAMED)))
    assert np.array_equal(table["vector"], raysgns.load(folders / "events").infer(NAMED))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--histories", "log.parquet"], "needs -o"),
        (["--histories", "log.parquet", "more.parquet", "-o", "out.parquet"], "repeat it for each input"),
        (["sku101", "-o", "out.parquet"], "-o applies only to --histories"),
        (["--histories", "log.parquet", "-o", "log.parquet"], "also an input"),
        (["--histories", "log.parquet", "-o", "out.parquet", "--allow", "stock.csv"], "None of the keys"),
        (["--histories", "log.parquet", "-o", "out.parquet", "--popularity", "nan"], "popularity must be"),
    ],
)
def test_a_mistaken_command_writes_nothing(folders, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    write_parquet(tmp_path / "log.parquet", EVENTS)
    (tmp_path / "stock.csv").write_text("item;left\nsku101;3\n")
    result = run("recommend", folders / "events", *flags)
    assert (result.exit_code, message in result.stderr) == (2, True), result.output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.parquet", "stock.csv"]
