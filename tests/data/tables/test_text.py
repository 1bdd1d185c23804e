import bz2
import csv
import gzip
import io
import json
import logging
import lzma
import pickle

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raysgns.data import file_source
from raysgns.data.source import CHUNK_BYTES, Split
from raysgns.errors import ConfigError, InputError
from raysgns.files import text_file
from raysgns.files.compression import zstd
from raysgns.options.config import gather_options
from tests.reading import rows_of, shards_of, sources_of, texts_of
from tests.support import counts, fingerprint, topic_table, train, update, write_parquet

ROWS = [("007", "NA"), ("2024-01-01", 'café, "au" lait'), ("NA", "2024-01-01"), ("1e3", "null 1.0")]
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    "lz4": lambda content: pa.compress(content, "lz4", asbytes=True),
}
KINDS = ["txt", "jsonl", "csv", "tsv"]


def render(kind, rows):
    if kind == "txt":
        return "".join(f"{text}\n" for _, text in rows)
    if kind == "jsonl":
        return "".join(json.dumps({"id": key, "text": text}, ensure_ascii=False) + "\n" for key, text in rows)
    out = io.StringIO()
    csv.writer(out, delimiter="," if kind == "csv" else "\t", lineterminator="\n").writerows([("id", "text"), *rows])
    return out.getvalue()


def save(path, content):
    content = content.encode() if isinstance(content, str) else content
    path.write_bytes(COMPRESSORS.get(path.suffix[1:].lower(), bytes)(content))
    return path


def save_rows(folder, name, rows):
    return save(folder / name, render(name.split(".")[1].lower(), rows))


@pytest.mark.parametrize("name", [f"a.{kind}" for kind in KINDS] + ["a.txt.gz", "A.CSV.GZ"])
def test_the_model_is_that_of_the_same_rows_in_parquet(tmp_path, name):
    table = topic_table(60)
    path = save_rows(tmp_path, name, list(zip(table["id"].to_pylist(), table["text"].to_pylist(), strict=True)))
    expected = train(write_parquet(tmp_path / "a.parquet", table), objective="spherical")
    assert fingerprint(train(path, objective="spherical")) == fingerprint(expected)
    shared = train(path, objective="spherical", num_workers=3)
    assert (counts(shared), sorted(shared.dv.index_to_key)) == (counts(expected), list(range(60)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.rstrip("\n"),
        lambda text: "\n" + text.replace("\n", "\n\n \xa0\t\n"),
    ],
    ids=["clean", "byte-order mark", "CRLF", "CR", "no last newline", "blank lines"],
)
def test_files_as_people_save_them(tmp_path, kind, change):
    path = save(tmp_path / f"a.{kind}", change(render(kind, ROWS)))
    for workers in (1, 2):
        assert rows_of(path, workers) == list(enumerate(text for _, text in ROWS))
    if kind != "txt":
        assert rows_of(path, id_column="ID") == ROWS


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files_whole_joined_and_cut_off(tmp_path, suffix):
    path = save_rows(tmp_path, f"a.jsonl.{suffix}", ROWS)
    content = path.read_bytes()
    path.write_bytes(content * 2)
    assert rows_of(path, 2, id_column="id") == ROWS * 2
    path.write_bytes(content[:-9])
    with pytest.raises(InputError, match=rf"a\.jsonl\.{suffix} is cut off or damaged"):
        rows_of(path)


@given(
    st.lists(st.text("ab é語\x85\u2028", max_size=30), min_size=1), st.integers(1, 5), st.sampled_from(["\n", "\r\n"])
)
def test_ranges_of_bytes_take_each_line_once(tmp_path, lines, workers, ending):
    path = save(tmp_path / "a.txt", ending.join(lines))
    assert rows_of(path, workers) == list(enumerate(line for line in lines if line.strip()))


@given(st.lists(st.text('a,"\n \t', max_size=8), min_size=1))
def test_csv_quoting_round_trips(tmp_path, texts):
    rows = [(str(number), text or None) for number, text in enumerate(texts)]
    assert rows_of(save_rows(tmp_path, "a.csv", rows), 2, id_column="id") == rows


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.txt.gz", "a.csv"])
def test_a_large_file_is_shared_evenly_and_its_spans_can_be_read_again(tmp_path, name):
    separator = "\n" if name == "a.csv" else " "  # so that blocks end inside quotes
    rows = [(number, f"row{number}" + f"{separator}some words" * 40) for number in range(7_000)]
    path = save_rows(tmp_path, name, rows)
    assert rows_of(path, 3) == rows
    shards = shards_of(path, 3)
    assert [sum(map(len, shard)) for shard in shards] == pytest.approx([len(rows) / 3] * 3, rel=0.05)
    assert max(chunk.texts.nbytes for shard in shards for chunk in shard) < CHUNK_BYTES
    (source,) = pickle.loads(pickle.dumps(sources_of(path)))  # as a worker gets it
    parts = [part for chunk in shards[1][::2] for part in (chunk.slice(1, 3), chunk.slice(5, 6))]
    again = source.read(Split(source, part.span) for part in parts)
    assert [(part.span, part.texts) for part in again] == [(part.span, part.texts) for part in parts]


@pytest.mark.parametrize("name", ["a.txt", "a.csv.gz"])
def test_replay_reads_earlier_text_again(tmp_path, name):
    old = save_rows(tmp_path, name, [(number, f"a b c{number}") for number in range(50)])
    train(old, tmp_path / "model", num_workers=2)
    model = update(tmp_path / "model", save(tmp_path / "new.txt", "a d\n" * 100), replay=1)
    assert model.report.tokens_replayed == 150


def test_incremental_training_keeps_positions(tmp_path):
    path = save(tmp_path / "a.txt", "a b c\n\n" * 30)
    model = train(path, objective="spherical", incremental=True, epochs=1, batch_tokens=20, num_workers=2)
    assert (counts(model), sorted(model.dv.index_to_key)) == (dict.fromkeys("abc", 30), list(range(0, 60, 2)))


def test_a_line_far_longer_than_a_range(tmp_path):
    lines = ["first", "word " * (4 * CHUNK_BYTES), "last"]
    assert texts_of(save(tmp_path / "a.txt", "\n".join(lines)), 4) == lines


def test_no_break_spaces_separate_tokens(tmp_path):
    assert counts(train(save(tmp_path / "corpus", "a\xa0b a\n"))) == {"a": 2, "b": 1}


@pytest.mark.parametrize("name", ["a.txt", "a.csv.gz"])
def test_another_file_system(tmp_path, name):
    url = f"memory://{tmp_path.name}/{name}"
    with fsspec.open(url, "wb") as file:
        file.write(save_rows(tmp_path, name, ROWS).read_bytes())
    assert texts_of(url, 2) == [text for _, text in ROWS]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_needs_the_option(tmp_path, kind, encoding):
    path = save(tmp_path / f"a.{kind}", render(kind, ROWS).encode(encoding))
    assert texts_of(path, 2, encoding=encoding) == [text for _, text in ROWS]
    with pytest.raises(InputError, match=rf"a\.{kind}.* is not utf-8 text.*Set encoding"):
        rows_of(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"fine\n" * 30_000 + b"caf\xe9\n", "line 30001: this is not utf-8"),
        ("a.txt", "a b\n".encode("utf-16-le"), "zero bytes. Set encoding"),
        ("a.txt", gzip.compress(b"a b\n", mtime=0), "If it is compressed"),
        ("a.json", '[{"text": "a"}]', "line 1 .*JSON array"),
        ("a.json", '[\n{"text": "a"}\n]', "line 1 .*JSON array"),
        ("a.json", '{\n"text": "a"\n}', "line 1 .*one whole JSON object"),
        ("a.jsonl", '{"body": 1.5}\n', "no column 'text'"),
        *[
            ("a.jsonl", '{"text": "a"}\n\n' * 200 + f'{bad}\n{{"text": "b"}}\n', "line 401 is not a valid record")
            for bad in ('{"text": "a', '{"text": 7}', '{"text": ["a"]}', "null", '{"text": "a"} {"text": "b"}')
        ],
        ("a.jsonl", '{"text": ["a"]}\n' * 200 + '{"text": "ab"}\n', "line 201 .*'text' is \"ab\""),
        ("a.jsonl", '{"text": [1]}\n{"text": [true]}\n', "line 2 .*must keep the type"),
        ("a.jsonl", '{"text": "a"}\n{"text": NaN}\n', "line 2 .*null for NaN"),
        ("a.jsonl", '{"text": "a \\ud83d"}\n', "line 1 .*half a character"),
        ("a.csv", 'id,text\n1,"5\\", nail"\n', "line 2 has 3 field.*escape_character"),
        ("a.csv", "id;text\n1;a\n", "set delimiter"),
        ("a.tsv", "id,text\n1,a\n", "set delimiter"),
        ("a.csv", "Export,\nid,text\n1,a\n", "no title above"),
        ("a.csv", "Export\nid,text\n1,a\n", "line 2 has 2 field.*no title above"),
        ("a.csv", "the first document\nthe second\n", "must be the header"),
        ("a.csv", 'id,text\n1,"a\nb"\n\n2,c,d\n', "line 5 has 3 field"),
        ("a.csv", 'id,text\n1,a\n2,"b\n3,c\n', "line 3 has a stray or unclosed quote"),
        ("a.csv", 'id,text\n1,"a\n2,"b"\n', "line 2 has a stray"),
        ("a.csv", 'id,text\n1, "a"\n', "line 2 has a stray"),
        ("a.csv", "id,text\n1,a\nid,text\n2,b\n", "repeats its header"),
        ("a.csv", "id,text\n1,\"['a', 'b']\"\n", "printed lists"),
        ("a.tsv", 'id\ttext\n1\t"a\nb"\n', "line 3 has 1 field.*input_format to csv"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_input_is_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        rows_of(save(tmp_path / name, content), 2)


def test_quotes_in_tsv_never_swallow_rows(tmp_path):
    texts = ['"unclosed', '"Hello" she said', 'closed"']
    path = save(tmp_path / "a.tsv", "id\ttext\n" + "".join(f"1\t{text}\n" for text in texts))
    assert texts_of(path) == texts


def test_options_overrule_the_name(tmp_path):
    path = save(tmp_path / "a.txt", "n;body\n;;\n1;a,b\n;c\n")
    assert rows_of(path, input_format="csv", delimiter=";", id_column="n") == [("1", "a,b"), (None, "c")]
    with pytest.raises(InputError, match="plain text, which has no id_column"):
        rows_of(path, id_column="n")


@pytest.mark.parametrize("name", ["wiki_00", "RC_2020.zst", "a.txt"])
def test_json_lines_are_not_taken_for_plain_text(tmp_path, name):
    path = save(tmp_path / name, render("jsonl", ROWS))
    with pytest.raises(InputError, match=f"{name} holds JSON objects.*input_format to jsonl"):
        rows_of(path, column="text")
    assert rows_of(path, input_format="jsonl", id_column="id") == ROWS
    assert texts_of(path, input_format="text") == render("jsonl", ROWS).splitlines()


def test_json_that_arrow_refuses_is_read(tmp_path):
    long, unused = "word " * CHUNK_BYTES, ["NaN", "-Infinity", "1e999", '"\\ud83d"']
    lines = [f'{{"text": "a\\n\\u00e9", "id": {number}, "x": {value}}}' for number, value in enumerate(unused)]
    path = save(tmp_path / "a.jsonl", "\n".join([*lines, "{}", json.dumps({"text": long, "id": 9})]))
    assert rows_of(path, 2, id_column="id") == [*enumerate(["a\né"] * 4), (None, None), (9, long)]


@pytest.mark.parametrize(("kind", "separator"), [("csv", ","), ("tsv", "\t")])
def test_quotes_as_spark_escapes_them(tmp_path, kind, separator):
    fields = {
        r'"say \"hi\", ok"': 'say "hi", ok',
        r"C:\dir\x": r"C:\dir\x",
        "ends\\": "ends\\",
        r'"a,ends\\"': "a,ends\\",
        r'"q\\\"x"': r"q\"x",
        r'"\"\""': '""',
        '""': None,
        '"line\nand\ttab"': "line\nand\ttab",
    }
    path = save(tmp_path / f"a.{kind}", "".join(f"id{separator}{field}\n" for field in ["text", *fields]))
    assert texts_of(path, 2, escape_character="\\") == list(fields.values())
    save(path, "".join(f"id{separator}{field}\n" for field in ["text", next(iter(fields))]))
    with pytest.raises(InputError, match="set escape_character to a backslash"):
        texts_of(path)


def test_zstd_with_the_longest_window(tmp_path):
    content = bytearray(zstd.compress(b"a b\n"))
    content[4:6] = [0, (31 - 10) << 3]  # in place of the content's size, the frame declares a window of 2^31 bytes
    assert zstd.get_frame_info(content).decompressed_size is None
    (tmp_path / "a.txt.zst").write_bytes(content)
    assert texts_of(tmp_path / "a.txt.zst") == ["a b"]


def save_texts(folder, kind, texts):
    if kind == "parquet":
        return write_parquet(folder / "a.parquet", texts)
    return save_rows(folder, f"a.{kind}", list(enumerate(texts)))


@pytest.mark.parametrize("kind", ["txt", "jsonl", "csv", "parquet"])
def test_printed_lists_are_refused_and_prose_is_not(tmp_path, kind):
    numpy = [str(np.arange(2000)), str(np.arange(90)), str(np.array(["some word"] * 30)), str(list(np.arange(2)))]
    for text in ["[red, green, blue]", "['a']", '["a","b"]', "[1, 2]", "{a,b}", "('a', 'b')", *numpy]:
        with pytest.raises(InputError, match=rf"a\.{kind} holds printed lists"):
            texts_of(save_texts(tmp_path, kind, ["[]", "[red]", "[blue]", text]), 3)
    for text in ["[Music]", "[door slams]", "[1] See this, and that [2]", "(well, no)", "[12:01, 3 May] Ann: hi"]:
        texts = [text, text, "a b", "c d", "[laughs, sighs]"]
        assert texts_of(save_texts(tmp_path, kind, texts), 3) == texts
    assert counts(train(save_texts(tmp_path, kind, ["[red, green]"]), tokenizer="words")) == {"red": 1, "green": 1}


def test_printed_lists_are_refused_in_memory_too():
    texts = ["[red, green]", "[green, blue]"]
    for data in (pd.DataFrame({"text": texts}), pd.Series(texts, dtype="category"), pa.array(texts), iter(texts)):
        with pytest.raises(InputError, match="The input holds printed lists"):
            train(data)


def test_json_keeps_its_own_types_however_late_they_show(tmp_path):
    records = [{"id": None, "items": [], "other": 1}] * 250 + [{"id": 2**53 + 1, "items": [3, None], "other": "x"}, {}]
    path = save(tmp_path / "a.ndjson", "\n".join(map(json.dumps, records)))
    assert rows_of(path, 2, id_column="id")[249:] == [(None, []), (2**53 + 1, [3, None]), (None, None)]


@pytest.mark.parametrize("kind", [*KINDS, "csv.gz"])
def test_empty_parts_have_no_rows(tmp_path, kind):
    (tmp_path / f"a.{kind}").touch()
    save(tmp_path / f"b.{kind}", "\n")
    save_rows(tmp_path, f"c.{kind}", [])
    save_rows(tmp_path, f"d.{kind}", [("1", "a b")])
    assert rows_of(tmp_path, 2) == [(0, "a b")]


def test_a_column_that_was_not_asked_for_is_announced(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("raysgns"), "propagate", True)  # the command line turns it off
    assert texts_of(save(tmp_path / "a.csv", "review\na\0 b\n")) == ["a\0 b"]
    assert "Taking 'review'" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_yaml_values_take_their_options_types(tmp_path, encoding):
    lines = ["column: 010", "id_column: no", "seed: 010", "sample: 1e-4", "incremental: yes", "epochs:"]
    path = save(tmp_path / "a.yaml", "\r\n".join([*lines, "storage_options: {anon: true}"]).encode(encoding))
    config = gather_options(path, {})
    assert (config.column, config.id_column, config.seed, config.sample) == ("010", "no", 10, 1e-4)
    assert (config.incremental, config.epochs, config.storage_options) == (True, None, {"anon": True})


@pytest.mark.parametrize("content", [b"column: caf\xe9\n", "seed:\xa01\nwindow: 2\n", "storage_options:\n\tanon: 1\n"])
def test_bad_yaml_is_explained(tmp_path, content):
    with pytest.raises(ConfigError, match=r"a\.yaml.*UTF-8 lines.*plain spaces"):
        gather_options(save(tmp_path / "a.yaml", content), {})


@pytest.mark.parametrize("name", [*(f"a.{kind}" for kind in KINDS), "a.txt.gz", "a.parquet"])
def test_a_row_past_the_limit_is_refused_briefly(tmp_path, monkeypatch, name):
    limit = 3 << 20
    for module in (text_file, file_source):
        monkeypatch.setattr(module, "MOST_ROW_BYTES", limit)

    def read(length):
        texts = ["a b"] * 20_000 + ["w " * (length // 2), "c"]
        if name == "a.parquet":
            return texts_of(write_parquet(tmp_path / name, texts), 2)
        return texts_of(save_rows(tmp_path, name, list(enumerate(texts))), 2)

    assert len(read(limit - 100)) == 20_002
    with pytest.raises(InputError, match=rf"{name}(, line 2000[12])? has a row .* limit of 3 MiB") as caught:
        read(limit + 100)
    assert len(str(caught.value)) < 400
