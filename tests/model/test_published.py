import gzip
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from gensim.models import KeyedVectors as GensimVectors

import raysgns
from raysgns.files.location import Location
from raysgns.model.formats import published
from raysgns.model.moving_in.loading import opened
from tests.support import topic_table, train

KEYS = [f"ké\u00a0y{number}" for number in range(200)]
VECTORS = np.random.default_rng(0).normal(size=(len(KEYS), 5)).astype(np.float32)
ONE_TWO = np.array([1, 2], "<f4").tobytes()
STRING = pa.large_string()


def read(path, size, key_type=STRING, warn=print):
    with opened(Location.of(path), key_type, size, warn) as source:
        pieces = [(part.keys, part.vectors) for part in source.parts]
    assert {(keys.type, vectors.dtype.name) for keys, vectors in pieces} == {(key_type, "float32")}
    return [key for keys, _ in pieces for key in keys.to_pylist()], np.concatenate([rows for _, rows in pieces])


def saved(folder, content, name="vectors"):
    (folder / name).write_bytes(content)
    return folder / name


@pytest.mark.parametrize("name", ["vectors", "vectors.gz", "vectors.bz2", "vectors.xz", "vectors.zst"])
@pytest.mark.parametrize("options", [{}, {"binary": True}, {"write_header": False}])
def test_reads_what_gensim_writes(tmp_path, monkeypatch, name, options):
    monkeypatch.setattr(published, "_FLOATS_A_PIECE", 64)
    monkeypatch.setattr(published, "_SAMPLE_BYTES", 150)
    theirs = GensimVectors(5)
    theirs.add_vectors(KEYS, VECTORS)
    theirs.save_word2vec_format(str(tmp_path / name), **options)
    keys, vectors = read(tmp_path / name, 5)
    assert keys == KEYS
    assert np.array_equal(vectors, VECTORS)


@pytest.mark.parametrize(
    "content",
    [
        b"2 2\na 1 2 \nb 1.0 2e0 \n",
        b"\xef\xbb\xbf2 2\r\na 1 2\r\n\r\nb 1 2\r\n\r\n",
        b"\xef\xbb\xbfa\t1\t2\nb  1  2",
        b"\n\n2 2\n\na 1 2\nb 1 2\n",
        b"2 2\na " + ONE_TWO + b"\nb " + ONE_TWO + b"\n",
    ],
)
def test_reads_files_as_other_programs_and_editors_leave_them(tmp_path, content):
    keys, vectors = read(saved(tmp_path, content), 2)
    assert (keys, vectors.tolist()) == (["a", "b"], [[1, 2], [1, 2]])


def test_keys_may_hold_spaces_or_be_integers(tmp_path):
    assert read(saved(tmp_path, b"1990 1 2\n. . . 3 4\n"), 2)[0] == ["1990", ". . ."]
    assert read(saved(tmp_path, b"-1 1 2\n9007199254740993 3 4\n"), 2, pa.int64())[0] == [-1, 2**53 + 1]


@pytest.mark.parametrize("ending", [b"", b"\n"])
@pytest.mark.parametrize("size", [10, 100])
def test_binary_keys_may_hold_spaces(tmp_path, ending, size):
    forms = ["vitamin c{}", "{} c", "{} b12", "new york {}", "café au lait {}", "word{}", "word{}s"]
    keys = [form.format(number) for number in range(300) for form in forms][::-1]
    vectors = np.random.default_rng(0).normal(size=(len(keys), size)).astype("<f4")
    records = [key.encode() + b" " + vector.tobytes() + ending for key, vector in zip(keys, vectors, strict=True)]
    found, numbers = read(saved(tmp_path, b"%d %d\n" % vectors.shape + b"".join(records)), size)
    assert found == keys
    assert np.array_equal(numbers, vectors)


@pytest.mark.parametrize(("header", "vector"), [(b"", b"1.0 2\n"), (b"5 2\n", b"1 2\n"), (b"5 2\n", ONE_TWO)])
@pytest.mark.parametrize(
    ("odd", "key_type"), [(b"", STRING), (b" ", STRING), (b"caf\xc3", STRING), (b"</s>", pa.int64())]
)
def test_odd_keys_are_skipped_and_counted(tmp_path, header, vector, odd, key_type):
    content, warnings = header + b"".join(key + b" " + vector for key in (odd, b"1", odd, b"2", b"3")), []
    keys, vectors = read(saved(tmp_path, content), 2, key_type, warnings.append)
    assert (list(map(str, keys)), vectors.tolist()) == (["1", "2", "3"], [[1, 2]] * 3)
    assert ["2 of 5 keys" in warning for warning in warnings] == [True]


def test_vectors_of_words_are_no_start_for_items(tmp_path):
    with pytest.raises(raysgns.InputError, match=r"2 of 3 keys are not 64-bit integers.*'a', line 1"):
        read(saved(tmp_path, b"a 1 2\n1990 1 2\nb 1 2\n"), 2, pa.int64())


def test_a_zip_is_read_if_it_holds_one_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "glove.zip", "w") as archive:
        archive.mkdir("glove")
        archive.writestr("__MACOSX/glove/._2d.txt", "\0")
        archive.writestr("glove/2d.txt", "a 1 2\n")
    assert read(tmp_path / "glove.zip", 2)[0] == ["a"]
    with zipfile.ZipFile(tmp_path / "glove.zip", "a") as archive:
        archive.writestr("glove/3d.txt", "a 1 2 3\n")
    with pytest.raises(raysgns.InputError, match=r"2 files \(glove/2d.txt, glove/3d.txt\). Unpack it"):
        read(tmp_path / "glove.zip", 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no vectors"),
        (b"1 3\na 1 2 3\n", "line 1: the vector size is 3, but vector_size is 2"),
        (b"a 1 2 3\n", "line 1: the vector size is 3"),
        (b"a 1 2\nb 1", "line 2: the vector size is 1"),
        (b"a 1 2\rb 1 2\r", "line 1: lines end with a carriage return"),
        (b"a,1,2\n", "line 1: a line must be a key and 2 numbers"),
        (b"3 2\na 1 2\nb 1 2\n", "line 3: the file is cut off after 2 of 3"),
        (b"1 2\na 1 2\nb 1 2\n", "line 3: the header promises only 1"),
        (b"2 2\na 1,5 2\nb 1 2\n", "line 2: '1,5' is not a number"),
        (b"a 1 2\n\nb nan 2\n", "line 3: the vector holds NaN"),
        (b"a 1e99 2\n", "line 1: the vector holds NaN or infinity"),
        (b"a 1 2\n\xe9 1 2\n\xe8 1 2\n", "2 of 3 keys are blank or not UTF-8.*line 2"),
        (b"a 1 2\nwindows 7 1 2\n", "line 2: .*If the key is 'windows 7'"),
        ("a 1 2\n".encode("utf-16"), "line 1: this is neither UTF-8"),
        (b"2 2\na " + ONE_TWO + b"b " + ONE_TWO[:-1], "vector 2: the file is cut off"),
        (b"1 2\na " + np.array([1, np.nan], "<f4").tobytes(), "vector 1: the vector holds NaN"),
    ],
)
def test_a_faulty_file_is_named_with_the_place(tmp_path, content, message):
    with pytest.raises(raysgns.InputError, match=message) as error:
        read(saved(tmp_path, content), 2)
    assert str(tmp_path / "vectors") in str(error.value)


def test_a_missing_file_and_a_cut_off_archive_are_named(tmp_path):
    with pytest.raises(raysgns.InputError, match=r"Cannot read .*absent"):
        read(tmp_path / "absent", 2)
    with pytest.raises(raysgns.InputError, match=r"vectors\.gz is cut off"):
        read(saved(tmp_path, gzip.compress(b"a 1 2\n" * 100)[:-10], "vectors.gz"), 2)


@pytest.mark.parametrize("freeze", [False, True])
def test_training_starts_from_published_vectors(tmp_path, freeze):
    texts = [text.split() for text in topic_table()["text"].to_pylist()]
    first = train([text for text in texts if not text[0].startswith("t0")] + [["gone", "away"]], seed=9, epochs=5)
    first.export(tmp_path / "first.bin", "word2vec-binary")
    model = train(texts, initial_vectors=tmp_path / "first.bin", freeze=freeze)

    old, new = first.wv.vectors, model.wv[first.wv.index_to_key]
    assert np.array_equal(old, new) == freeze
    assert np.array_equal(model.wv["gone"], first.wv["gone"])
    assert np.mean((old * new).sum(axis=1) / np.linalg.norm(old, axis=1) / np.linalg.norm(new, axis=1)) > 0.9
    assert all(key.startswith("t0") for key, _ in model.wv.most_similar("t0w0", topn=5))


@pytest.mark.parametrize("keywords", [{}, {"binary": True}, {"no_header": True}])
def test_published_vectors_load_without_training(tmp_path, keywords):
    theirs, path = GensimVectors(5), str(tmp_path / "vectors.gz")
    theirs.add_vectors(KEYS, VECTORS)
    theirs.save_word2vec_format(path, binary="binary" in keywords, write_header="no_header" not in keywords)
    for ours in (raysgns.load_word2vec_format(path), raysgns.load_word2vec_format(path, **keywords)):
        assert (ours.index_to_key, ours.vector_size) == (KEYS, 5)
        np.testing.assert_array_equal(ours.vectors, VECTORS)
        assert [key for key, _ in ours.most_similar(KEYS[3])] == [key for key, _ in theirs.most_similar(KEYS[3])]
    assert raysgns.load_word2vec_format(path, limit=7).index_to_key == KEYS[:7]
    with pytest.raises(raysgns.InputError, match=r"Leave binary=\w+ out"):
        raysgns.load_word2vec_format(path, binary="binary" not in keywords)


def test_loading_keeps_the_first_of_a_repeated_key_and_can_be_told_of_no_header(tmp_path, caplog):
    loaded = raysgns.load_word2vec_format(saved(tmp_path, b"7 1\n8 2\n7 3\n9 4\n"), no_header=True)
    assert (loaded.index_to_key, loaded.vectors.tolist()) == (["7", "8", "9"], [[1], [2], [4]])
    assert "repeats 1 of its keys" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no vectors"),
        (b"some prose\n", "line 1: this is neither word2vec's header"),
        (b"a 1 2\nb 1 2 3\n", "line 2: the vector size is 3, but the first line's is 2"),
        (b"a 1 nan\n", "line 1: the vector holds NaN"),
    ],
)
def test_loading_refuses_what_is_not_vectors(tmp_path, content, message):
    with pytest.raises(raysgns.InputError, match=message):
        raysgns.load_word2vec_format(saved(tmp_path, content))
