import resource
from urllib.parse import unquote

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from gensim.models import KeyedVectors as GensimVectors

import raysgns
from raysgns.cli import program
from raysgns.model.formats import export
from tests.support import run_cli, train

GENSIM_OPTIONS = {"word2vec": {}, "word2vec-binary": {"binary": True}, "glove": {"no_header": True}}
AWKWARD_KEYS = ["new york", "", "two\nlines", "a\ttab", "new%20york", "%"]


@pytest.fixture(scope="module")
def folder(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spherical")
    train(corpus, folder, objective="spherical", id_column="id", num_servers=2)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return raysgns.load(folder)


@pytest.fixture(scope="module")
def awkward():
    return train([AWKWARD_KEYS] * 3)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(export, "_FLOATS_A_PIECE", 16 * 50)
    monkeypatch.setattr(export, "_ROW_GROUP_BYTES", 6_000)


def in_gensim(path, format):
    return GensimVectors.load_word2vec_format(str(path), **GENSIM_OPTIONS[format])


@pytest.mark.parametrize("name", ["words", "context", "sum", "documents"])
def test_parquet_holds_each_table(folder, model, tmp_path, name):
    path = tmp_path / "new" / "folders" / "out.parquet"
    result = CliRunner().invoke(program, ["export", str(folder), str(path), "--format", "parquet", "--table", name])
    assert result.exit_code == 0, result.output
    written, table = pq.read_table(path), model.table(name)
    assert written.schema.types == [pa.string(), pa.int64(), pa.list_(pa.float32(), 16)]
    assert written["key"].to_pylist() == table.index_to_key
    assert written["count"].to_pylist() == table.counts.tolist()
    expected = model.wv.vectors + model.table("context").vectors if name == "sum" else table.vectors
    assert np.array_equal(written["vector"].to_pylist(), expected)
    assert pq.ParquetFile(path).num_row_groups > 1


@pytest.mark.parametrize("name", ["out", "out.gz", "out.bz2"])
@pytest.mark.parametrize("format", GENSIM_OPTIONS)
def test_gensim_reads_identical_vectors(model, tmp_path, format, name):
    model.export(tmp_path / name, format)
    loaded = in_gensim(tmp_path / name, format)
    assert loaded.index_to_key == model.wv.index_to_key
    assert np.array_equal(loaded.vectors, model.wv.vectors)


@pytest.mark.parametrize(
    ("format", "options"), [("word2vec", {}), ("word2vec-binary", {"binary": True}), ("glove", {"write_header": False})]
)
def test_save_word2vec_format_is_an_export(model, tmp_path, format, options):
    model.dv.save_word2vec_format(tmp_path / "saved", **options)
    assert np.array_equal(in_gensim(tmp_path / "saved", format)["doc-7"], model.dv["doc-7"])


def test_projector_gets_two_aligned_files(tmp_path):
    model = train([["new york", "new york", "paris"]] * 3)
    model.export(tmp_path / "projector", "projector")
    assert (tmp_path / "projector" / "metadata.tsv").read_text() == "key\tcount\nnew york\t6\nparis\t3\n"
    numbers = np.loadtxt(tmp_path / "projector" / "vectors.tsv", np.float32, delimiter="\t")
    assert np.array_equal(numbers, model.wv.vectors)


def test_integer_keys_stay_exact(tmp_path):
    model = train([[7, -1, 2**53 + 1]] * 3)
    model.export(tmp_path / "out.parquet")
    model.export(tmp_path / "out.txt", "word2vec")
    keys = pq.read_table(tmp_path / "out.parquet")["key"]
    assert (keys.type, sorted(keys.to_pylist())) == (pa.int64(), [-1, 7, 2**53 + 1])
    assert in_gensim(tmp_path / "out.txt", "word2vec").index_to_key == list(map(str, keys.to_pylist()))


@pytest.mark.parametrize("format", ["parquet", *GENSIM_OPTIONS])
def test_another_file_system_gets_the_same_bytes(model, tmp_path, format):
    model.export(tmp_path / "out", format)
    model.export(f"memory://{tmp_path}/out", format)
    assert fsspec.filesystem("memory").cat_file(f"{tmp_path}/out") == (tmp_path / "out").read_bytes()


def test_parquet_holds_any_key(awkward, tmp_path):
    awkward.export(tmp_path / "out.parquet")
    assert sorted(pq.read_table(tmp_path / "out.parquet")["key"].to_pylist()) == sorted(AWKWARD_KEYS)


@pytest.mark.parametrize("format", [*GENSIM_OPTIONS, "projector"])
@pytest.mark.parametrize("key", ["", "two\nlines", "a\ttab"])
def test_a_key_that_would_break_the_file_is_named(tmp_path, format, key):
    with pytest.raises(raysgns.ModelError, match="escape") as error:
        train([["fine", key]] * 3).export(tmp_path / "out", format)
    assert repr(key) in str(error.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("format", GENSIM_OPTIONS)
def test_escaped_keys_stay_distinct(awkward, tmp_path, format):
    with pytest.raises(raysgns.ModelError, match="and 3 more"):
        awkward.export(tmp_path / "out", format)
    awkward.export(tmp_path / "out", format, escape=True)
    loaded = in_gensim(tmp_path / "out", format)
    assert ["" if key == "%" else unquote(key) for key in loaded.index_to_key] == awkward.wv.index_to_key
    assert np.array_equal(loaded.vectors, awkward.wv.vectors)


@pytest.mark.parametrize("format", GENSIM_OPTIONS)
def test_unusual_spaces_and_long_keys_stay_whole(tmp_path, format):
    keys = ["a\u00a0b", "a\u0085b", "a\u2028b", "\u00a0", "語" * 99 + "一", "語" * 99 + "二"]
    train([keys] * 3).export(tmp_path / "out", format)
    assert sorted(in_gensim(tmp_path / "out", format).index_to_key) == sorted(keys)


def test_a_bad_request_is_refused(model, tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(raysgns.ModelError, match="Cannot write"):
        model.export(tmp_path / "file" / "out")
    with pytest.raises(raysgns.ModelError, match="not a file"):
        model.export(tmp_path)
    with pytest.raises(raysgns.ConfigError, match="word2vec-binary"):
        model.export(tmp_path / "out", "bin")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize("format", ["parquet", "word2vec"])
def test_a_write_that_fails_midway_leaves_the_earlier_file(folder, tmp_path, format):
    (tmp_path / "out").write_text("earlier")
    result = run_cli(
        *("export", folder, tmp_path / "out", "--format", format),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4_000, 4_000)),
    )
    assert (result.returncode, result.stderr) == (2, f"Error: Cannot write {tmp_path / 'out'}: File too large\n")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "earlier")]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.zst", "zstd"), ("a.ZSTD", "zstd"), ("a.lz4", "lz4"), ("a.gzip", "gzip"), ("a.br", "brotli")]
)
def test_an_export_is_compressed_as_its_name_says(model, tmp_path, name, codec):
    for path in (tmp_path / "plain", tmp_path / name):
        model.export(path, "word2vec")
    assert pa.input_stream(tmp_path / name, codec).read() == (tmp_path / "plain").read_bytes()


def test_a_compression_that_cannot_be_written_is_refused(model, tmp_path):
    with pytest.raises(raysgns.ConfigError, match=r"as \.7z\. End its name with \.gz"):
        model.export(tmp_path / "out.7z", "glove")
    assert not list(tmp_path.iterdir())


def test_the_name_implies_the_format(tmp_path):
    model = train([["a", "b"]])
    formats = {"v.vec": "word2vec", "v.TXT.bz2": "word2vec", "v.bin": "word2vec-binary", "v.1": "parquet"}
    for name, format in formats.items():
        model.export(tmp_path / name)
        model.export(tmp_path / f"named-{name}", format)
        assert (tmp_path / name).read_bytes() == (tmp_path / f"named-{name}").read_bytes()
    with pytest.raises(raysgns.ConfigError, match=r"no format for the name v\.csv"):
        model.export(tmp_path / "v.csv")
