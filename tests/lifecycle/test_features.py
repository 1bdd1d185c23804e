"""The table of features: its formats, and its life in updates, checkpoints and removals."""

import gzip
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raysgns
from raysgns import ConfigError, InputError, ModelError, UnknownKeyError
from tests.support import Crash, fingerprint, topic_table, train, update, write_parquet

# Item 100 t + w is word w of topic t. Item 99 of each topic is in the table alone.
ROWS = [[int(word[1]) * 100 + int(word[3:]) for word in text.split()] for text in topic_table(200)["text"].to_pylist()]
ITEMS = [100 * topic + word for topic in range(6) for word in (*range(30), 99)]
TABLE = pa.table({"item": ITEMS, "shelf": [item // 100 for item in ITEMS], "tag": ["2024-01-01", None] * 93})


@pytest.fixture
def clicks(tmp_path):
    return write_parquet(tmp_path / "clicks" / "0.parquet", ROWS)


def lines(folder):
    """Each key's features, read as docs/format.md describes them."""
    version = folder / json.loads((folder / "manifest.json").read_text())["model"]["folder"]
    names = [
        f"{name['column']}={name['value']}" for name in pq.read_table(version / "feature-names.parquet").to_pylist()
    ]
    stored = pq.read_table(version / "features.parquet").to_pylist()
    return {line["key"]: sorted(names[-1 - piece] for piece in line["pieces"]) for line in stored}


def csv(folder, text):
    (folder / "items.csv").write_text(text)
    return folder / "items.csv"


def crash(progress):
    if progress.round == 2:
        raise Crash


def test_an_unseen_item_lands_on_its_shelf(clicks):
    model = train(clicks, features=TABLE.select(["item", "shelf"]))
    for topic in range(6):
        assert 100 * topic + 99 not in model.wv
        assert {key // 100 for key, _ in model.wv.most_similar(100 * topic + 99)} == {topic}
    with pytest.raises(UnknownKeyError, match="98 is not in the model"):
        model.wv[98]
    with pytest.raises(ConfigError, match="Give features again"):
        train(clicks, features=model.config.features)


def test_an_unseen_item_can_be_the_query_of_a_sequence(clicks):
    model = train(clicks, features=TABLE.select(["item", "shelf"]))
    third = model.wv.most_similar(199)[2][0]
    scores = raysgns.evaluate(model, sequences=[[199, third]])["sequences"]
    assert scores["rankings"]["cosine"]["mrr"] == pytest.approx(1 / 3)


def test_a_table_of_other_keys_is_warned_of(caplog):
    train([["a", "b"]] * 9, features=pa.table({"item": ["a"], "brand": ["acme"]}))
    assert "No key of the features" not in caplog.text
    train([["a", "b"]] * 9, features=pa.table({"brand": ["acme"], "item": ["a"]}))
    assert "No key of the features, such as 'acme', was trained" in caplog.text


def test_every_format_gives_the_same_model(clicks, tmp_path):
    frame = TABLE.to_pandas()
    frame.to_csv(tmp_path / "a.csv", index=False, sep=";", encoding="utf-16")
    frame[::-1].to_csv(tmp_path / "a.tsv", index=False, sep="\t")
    frame.set_index("item").to_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(frame.to_json(orient="records", lines=True).encode()))
    write_parquet(tmp_path / "parts" / "0.parquet", TABLE.select(["item", "tag"]))
    write_parquet(tmp_path / "parts" / "1.parquet", TABLE.select(["item", "shelf"]))
    expected = fingerprint(train(clicks, tmp_path / "model", features=TABLE, epochs=1))
    assert expected == fingerprint(
        train(clicks, features=tmp_path / "a.csv", delimiter=";", encoding="utf-16", epochs=1)
    )
    (tmp_path / "padded.csv").write_text(frame.to_csv(index=False).replace(",", " , "))
    paths = [tmp_path / name for name in ("a.tsv", "padded.csv", "a.parquet", "a.jsonl.gz", "parts")]
    for features in (*paths, frame.astype({"tag": "category"}), frame.set_index("item"), pl.from_arrow(TABLE)):
        assert fingerprint(train(clicks, tmp_path / "model", features=features, epochs=1)) == expected
        assert lines(tmp_path / "model")[100] == ["shelf=1"]
        assert lines(tmp_path / "model")[101] == ["shelf=1", "tag=2024-01-01"]


def test_lists_repeated_keys_and_plain_text(tmp_path):
    table = pa.table(
        {"key": [1, 2, 1, 3], "a": [["x", None, "y"], None, ["y", "z"], []], "b": [True, False, True, None]}
    )
    train([["1", "2"]] * 9, tmp_path / "model", features=table)
    assert lines(tmp_path / "model") == {"1": ["a=x", "a=y", "a=z", "b=true"], "2": ["b=false"], "3": []}
    (tmp_path / "titles.txt").write_text("1 red  shoe\n\n 2 shoe\n3\n")
    train([[1, 2]] * 9, tmp_path / "model", features=tmp_path / "titles.txt")
    assert lines(tmp_path / "model") == {1: ["text=red", "text=shoe"], 2: ["text=shoe"], 3: []}


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (pa.table({"item": [1], "price": [9.5]}), "'price' .* holds double.* Bin"),
        (pd.DataFrame({"item": [1, 2], "size": [3.5, None]}), "'size' .* holds double"),
        (pa.table({"item": [1, None], "a": ["x", "y"]}), "1 are missing"),
        (pa.table({"price": [1.5], "item": [1]}), "must hold the keys"),
        (pa.table({"brand": ["acme"], "item": [1]}), "keys are integers.*'acme'"),
        ({1: "acme"}, "not a dict"),
        ("item;brand\n1;acme\n", "There is no feature in"),
        ("item,brand\n", "has no rows"),
        ('item,brand\n1,"acme\n2,apex\n', "line 2 has a stray or unclosed quote"),
        ("item,tags\n1,\"['a', 'b']\"\n", "printed as text"),
    ],
)
def test_bad_tables_are_refused(clicks, tmp_path, features, message):
    with pytest.raises(InputError, match=message):
        train(clicks, features=csv(tmp_path, features) if isinstance(features, str) else features)


def test_a_column_in_folder_names_is_not_lost_in_silence(clicks, tmp_path):
    pq.write_to_dataset(TABLE, tmp_path / "items", ["shelf"])
    with pytest.raises(InputError, match="such as shelf=0"):
        train(clicks, features=tmp_path / "items")


def test_an_update_takes_new_lines_with_no_new_input(clicks, tmp_path, caplog):
    folder, path = tmp_path / "model", csv(tmp_path, "item,brand\n1,b\n2,c\n3,c\n")
    before = train(clicks, folder, features=path)
    assert len(update(folder, clicks).reports) == 1
    csv(tmp_path, "item,brand\n777,b\n2,a\n778,a\n")
    after = update(folder, clicks)
    assert lines(folder) == {1: ["brand=b"], 2: ["brand=a"], 3: ["brand=c"], 777: ["brand=b"], 778: ["brand=a"]}
    np.testing.assert_array_equal(after.wv[[1, 3]], before.wv[[1, 3]])
    assert after.wv[777].any()
    with pytest.raises(UnknownKeyError):  # nothing has been trained with its one feature
        after.wv[778]

    path.unlink()
    assert update(folder, ROWS).wv[778].any()
    assert "keeps the features that it has" in caplog.text
    with pytest.raises(InputError, match="no files at"):
        update(folder, ROWS, features=path)
    csv(tmp_path, "item,brand\n1,b\n3,\n")
    update(folder, clicks)
    assert lines(folder)[3] == []


def test_frozen_keys_wait_for_their_new_lines(clicks, tmp_path, caplog):
    folder, news = tmp_path / "model", pa.table({"item": [1, 777], "shelf": [5, 5]})
    before = train(clicks, folder, features=TABLE)
    after = update(folder, [[777, 500, 501]] * 20, features=news, freeze=True)
    np.testing.assert_array_equal(after.wv[before.wv.index_to_key], before.wv.vectors)
    assert "new features of 1 key(s) are left out" in caplog.text
    assert (lines(folder)[1], lines(folder)[777]) == (["shelf=0"], ["shelf=5"])
    update(folder, clicks, features=news, freeze=False)
    assert lines(folder)[1] == ["shelf=5"]


def test_a_removed_key_loses_its_line_until_it_is_restored(clicks, tmp_path):
    folder = tmp_path / "model"
    before = train(clicks, folder, features=write_parquet(tmp_path / "items.parquet", TABLE))
    np.testing.assert_array_equal(raysgns.remove(folder, [1, 99]).wv[[2, 199]], before.wv[[2, 199]])
    model = update(folder, ROWS)
    assert lines(folder).keys() == set(ITEMS) - {1, 99}
    with pytest.raises(UnknownKeyError):
        model.wv[1]
    raysgns.restore(folder, [99])
    assert update(folder, clicks).wv[99].any()


@pytest.mark.parametrize("checkpoint_seconds", [0, 300])
def test_a_resume_gives_the_same_bytes(clicks, tmp_path, checkpoint_seconds):
    path = write_parquet(tmp_path / "items.parquet", TABLE)
    options = {"features": path, "num_workers": 2, "checkpoint_seconds": checkpoint_seconds}
    expected = train(clicks, **options)
    with pytest.raises(Crash):
        train(clicks, tmp_path / "model", on_round=crash, **options)
    if not checkpoint_seconds:
        path.unlink()
    resumed = raysgns.resume(tmp_path / "model")
    assert fingerprint(resumed) == fingerprint(expected)
    np.testing.assert_array_equal(resumed.wv[99], expected.wv[99])


def test_a_resume_does_not_go_on_without_a_table_that_was_in_memory(clicks, tmp_path):
    with pytest.raises(Crash):
        train(clicks, tmp_path / "model", features=TABLE, num_workers=2, on_round=crash)
    with pytest.raises(ModelError, match=r"features were in memory.*Run it again"):
        raysgns.resume(tmp_path / "model")
    assert train(clicks, tmp_path / "model", features=TABLE).wv[99].any()


def test_a_phrase_takes_the_features_of_its_joined_key():
    rows = [["in", "new", "york", f"w{number % 40}", "in", f"w{number % 37}"] for number in range(200)]
    cities = pa.table({"key": ["new_york", "paris"], "kind": ["city", "city"]})
    model = train(rows, features=cities, phrases=1, phrase_threshold=0.9)
    assert "new_york" in model.wv
    assert model.wv.most_similar("paris")[0][0] == "new_york"
