"""Loading and continuing the models of fastText and gensim, checked against those programs."""

import gzip
import pickle
import shutil
import struct
import subprocess
import tracemalloc

import numpy as np
import pytest
from gensim.models import Doc2Vec, FastText, Word2Vec
from gensim.models import KeyedVectors as GensimVectors
from gensim.models.doc2vec import TaggedDocument
from gensim.models.fasttext import load_facebook_model, save_facebook_model

import raysgns
from raysgns.driver import starting
from raysgns.model.moving_in import initial_vectors, source
from tests.model.test_pieces import in_fasttext
from tests.support import Crash, counts, fingerprint, topic_table, update, write_parquet

TEXTS = [text.replace("t1w", "tüw").split() for text in topic_table(300)["text"].to_pylist()]
OLD = [text for text in TEXTS if not text[0].startswith("t0")]
UNKNOWN = ["t2w77", "über", "x"]
NGRAMS = {"min_n": 2, "max_n": 4, "bucket": 3_000}
GENSIM = {"vector_size": 16, "min_count": 1, "sample": 0, "workers": 1}


def train(data, output=None, **options):
    """It leaves the vector size to the source."""
    quick = {"use_ray": False, "threads": 1, "min_count": 1, "sample": 0, "epochs": 3}
    return raysgns.train(data, output, **quick | options)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def run_fasttext(folder, command, *flags, label=""):
    if not shutil.which("fasttext"):
        pytest.skip("The fasttext program is not installed.")
    (folder / "text").write_text("".join(f"{label}{' '.join(text)}\n" for text in OLD), "utf-8")
    common = "-input text -output model -dim 16 -minCount 1 -t 1 -thread 1 -epoch 2 -verbose 0 -bucket 3000"
    subprocess.run(["fasttext", command, *common.split(), *flags], cwd=folder, check=True)
    return folder / "model.bin"


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(source, "_FLOATS_A_PART", 16 * 70)


@pytest.fixture(scope="module")
def real_file(tmp_path_factory):
    return run_fasttext(tmp_path_factory.mktemp("fasttext"), "skipgram", "-minn", "2", "-maxn", "4")


@pytest.fixture(scope="module")
def theirs():
    return FastText(OLD, sg=1, **GENSIM, **NGRAMS)


@pytest.fixture(scope="module")
def gensims_file(theirs, tmp_path_factory):
    path = tmp_path_factory.mktemp("gensim") / "model.bin"
    save_facebook_model(theirs, str(path))
    return path


def test_a_fasttext_file_loads_with_its_subwords_and_counts(real_file, tmp_path):
    (tmp_path / "model.bin.gz").write_bytes(gzip.compress(real_file.read_bytes(), 1))
    expected = load_facebook_model(real_file).wv
    words = expected.index_to_key
    assert "</s>" in words
    for path, limit in ((real_file, None), (tmp_path / "model.bin.gz", None), (real_file, 75)):
        loaded = raysgns.load_word2vec_format(path, limit=limit)
        assert loaded.index_to_key == words[:limit]
        assert loaded.counts.tolist() == expected.expandos["count"][:limit].tolist()
        asked = [*words[:limit], *UNKNOWN]
        assert_close(loaded[asked], in_fasttext(real_file, asked))


def test_a_classifier_gives_its_words_and_no_labels(tmp_path):
    path = run_fasttext(tmp_path, "supervised", "-wordNgrams", "2", label="__label__a ")
    loaded = raysgns.load_word2vec_format(path)
    assert "t2w0" in loaded and "__label__a" not in loaded and loaded.pieces is None
    assert_close(loaded.vectors, in_fasttext(path, loaded.index_to_key))
    assert_close(train(TEXTS, initial_vectors=path, freeze=True).wv[loaded.index_to_key], loaded.vectors)


@pytest.mark.parametrize("machines", [{}, {"num_workers": 3, "num_servers": 2}])
def test_frozen_fasttext_keeps_known_and_unknown_words_and_learns_new_ones(real_file, tmp_path, machines):
    before = load_facebook_model(real_file)
    words = before.wv.index_to_key
    model = train(TEXTS, tmp_path / "model", initial_vectors=real_file, freeze=True, epochs=8, **machines)

    assert {name: getattr(model.config, name) for name in NGRAMS} == NGRAMS and model.config.vector_size == 16
    assert_close(model.table("context")[words], before.syn1neg)
    assert counts(model)["t2w0"] == 2 * before.wv.get_vecattr("t2w0", "count")
    assert counts(model)["</s>"] == len(OLD)
    assert all(key.startswith("t0") for key, _ in model.wv.most_similar("t0w0", topn=5))
    for later in (model, update(model, [["t2w0", "t2w99"]] * 9)):
        assert_close(later.wv[words + UNKNOWN], in_fasttext(real_file, words + UNKNOWN))


def test_a_model_goes_on_from_where_it_was(theirs, gensims_file):
    continued = train(OLD, initial_vectors=gensims_file, epochs=1)
    words_alone = train(OLD, initial_vectors=theirs.wv, epochs=1)
    afresh = train(OLD, vector_size=16, epochs=1, **NGRAMS)
    assert continued.report.loss < min(words_alone.report.loss, afresh.report.loss)
    assert not np.allclose(continued.wv[UNKNOWN[0]], theirs.wv[UNKNOWN[0]], atol=1e-3)  # the n-grams learn too
    assert continued.report.drift.mean_cosine > 0.9


@pytest.mark.parametrize("kind", ["model", "vectors", "file", "our table", "our export"])
def test_a_gensim_model_with_subwords_is_carried_over(theirs, gensims_file, kind, tmp_path):
    given = {"model": theirs, "vectors": theirs.wv, "file": gensims_file}.get(kind)
    if kind == "our export":
        given = tmp_path / "export.parquet"
        train([["a", "b"]], initial_vectors=theirs, freeze=True).export(given, subwords=True)
    before = pickle.dumps(theirs)
    model = train(TEXTS, initial_vectors=given or raysgns.load_word2vec_format(gensims_file), freeze=True)
    words = theirs.wv.index_to_key
    asked = words if kind == "our export" else words + UNKNOWN  # which has only its own words' n-grams
    assert_close(model.wv[asked], theirs.wv[asked])
    assert counts(model)["t2w0"] == 2 * theirs.wv.get_vecattr("t2w0", "count")
    assert np.allclose(model.table("context")[words], theirs.syn1neg) == (kind in ("model", "file"))
    assert pickle.dumps(theirs) == before


@pytest.mark.parametrize("options", [{"max_n": 0}, {"objective": "spherical"}])
def test_a_model_without_subwords_takes_whole_vectors(theirs, gensims_file, options):
    model = train(TEXTS, initial_vectors=gensims_file, freeze=True, **options)
    assert model.wv.pieces is None
    assert_close(model.wv.get_vector("tüw3", norm=True), theirs.wv.get_vector("tüw3", norm=True))


def test_context_rows_come_with_their_objective():
    cbow = Word2Vec(OLD, negative=10, **GENSIM)
    words = cbow.wv.index_to_key
    same = train(TEXTS, initial_vectors=cbow, freeze=True)
    assert (same.config.objective, same.config.score_offset) == ("cbow", pytest.approx(np.log(5 / 10)))
    assert np.array_equal(same.table("context")[words], cbow.syn1neg)
    other = train(TEXTS, initial_vectors=cbow, objective="sgns", learning_rate=0)
    assert np.array_equal(other.wv[words], cbow.wv.vectors) and not other.table("context")[words].any()


def test_other_gensim_models_give_their_words(tmp_path):
    documents = Doc2Vec([TaggedDocument(text, [row]) for row, text in enumerate(OLD)], epochs=1, **GENSIM)
    for given in (documents, Word2Vec(OLD, hs=1, negative=0, epochs=1, **GENSIM)):
        model = train(TEXTS, initial_vectors=given, freeze=True, epochs=1)
        assert model.config.objective == "sgns" and np.array_equal(model.wv[given.wv.index_to_key], given.wv.vectors)
    (tmp_path / "items.txt").write_text("2 16\n7" + " 1" * 16 + "\n8" + " 2" * 16 + "\n")
    for given in (GensimVectors.load_word2vec_format(tmp_path / "items.txt"), tmp_path / "items.txt"):
        model = train([[7, 9]] * 3, initial_vectors=given, freeze=True)
        assert counts(model) == {7: 3, 9: 3, 8: 0} and model.wv[8].tolist() == [2] * 16


def test_buckets_that_were_never_trained_cost_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(initial_vectors, "_SMALL_TABLE", 0)
    monkeypatch.setattr(source, "_FLOATS_A_PART", 1 << 16)
    theirs = FastText(OLD, sg=1, epochs=1, bucket=500_000, **GENSIM)
    save_facebook_model(theirs, str(tmp_path / "model.bin"))
    model = train(OLD, initial_vectors=tmp_path / "model.bin", learning_rate=0, epochs=1)
    assert model.wv.pieces.ids.tolist() == np.unique(np.concatenate(theirs.wv.buckets_word)).tolist()
    assert_close(model.wv[theirs.wv.index_to_key], theirs.wv.vectors)

    tracemalloc.start()
    loaded = raysgns.load_word2vec_format(tmp_path / "model.bin")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < theirs.wv.vectors_ngrams.nbytes / 2
    assert_close(loaded[UNKNOWN], theirs.wv[UNKNOWN])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vector_size": 8}, "has vector_size 16, and the options have 8. Leave vector_size out"),
        ({"max_n": 6}, "has max_n 4, and the options have 6"),
        ({"bucket": 7}, "has bucket 3000"),
        ({"initial_vectors": {"a": [1.0]}}, "must be the path of a file, or a model .* not a dict"),
        ({"initial_vectors": GensimVectors(4)}, "holds no vectors"),
    ],
)
def test_options_at_odds_with_the_source_are_refused(gensims_file, options, message):
    with pytest.raises(ValueError, match=message):
        train(TEXTS, **{"initial_vectors": gensims_file} | options)


def test_a_faulty_fasttext_file_is_named(gensims_file, theirs, tmp_path):
    content = gensims_file.read_bytes()
    flag = content.index(struct.pack("<2q", len(theirs.wv) + NGRAMS["bucket"], 16)) - 1

    def changed(at, new):
        return content[:at] + new + content[at + len(new) :]

    faults = [(content[:length], "cut off") for length in (6, 60, 200, flag, flag + 99, -20_000, -1)]
    faults += [
        (content[8:], "of the first layout"),
        (changed(4, b"\x0d"), "of version 13"),
        (changed(8, struct.pack("<i", -1)), "damaged"),
        (changed(40, struct.pack("<i", 2**31 - 1)), "damaged"),
        (changed(flag, b"\1"), "quantised"),
        (changed(flag + 17, struct.pack("<f", np.nan)), "NaN"),
    ]
    for faulty, message in faults:
        (tmp_path / "faulty.bin").write_bytes(faulty)
        with pytest.raises(raysgns.InputError, match=rf"faulty\.bin .*{message}"):
            raysgns.load_word2vec_format(tmp_path / "faulty.bin")


def test_a_word_that_is_not_utf8_is_skipped_and_shifts_no_row(gensims_file, theirs, tmp_path, caplog):
    (tmp_path / "odd.bin").write_bytes(gensims_file.read_bytes().replace(b"t2w0\0", b"t2w\xc3\0", 1))
    model = train([["a", "b"]], initial_vectors=tmp_path / "odd.bin", freeze=True)
    others = [word for word in theirs.wv.index_to_key if word != "t2w0"]
    assert "t2w0" not in model.wv and "1 of 150 keys are blank or not UTF-8" in caplog.text
    assert_close(model.wv[others], theirs.wv[others])
    assert_close(model.table("context")[others], np.delete(theirs.syn1neg, theirs.wv.get_index("t2w0"), axis=0))


@pytest.mark.parametrize("name", ["saved.bin", "saved.model.gz"])
def test_a_pickle_is_never_opened(theirs, tmp_path, name):
    theirs.save(str(tmp_path / name))
    with pytest.raises(raysgns.InputError, match=r"is a pickle.*load it with gensim"):
        raysgns.load_word2vec_format(tmp_path / name)
    with pytest.raises(raysgns.InputError, match="is a pickle"):
        train(TEXTS, initial_vectors=tmp_path / name)


def test_a_run_from_memory_resumes_once_it_has_a_checkpoint(theirs, tmp_path):
    def crash(progress):
        if progress.epoch == 2:
            raise Crash

    data = write_parquet(tmp_path / "data.parquet", TEXTS)
    options = {"initial_vectors": theirs, "freeze": True}
    for folder, seconds in (("saved", 0), ("unsaved", 1e6)):
        with pytest.raises(Crash):
            train(data, tmp_path / folder, on_round=crash, checkpoint_seconds=seconds, **options)
    expected = fingerprint(train(data, **options))
    assert fingerprint(raysgns.resume(tmp_path / "saved")) == expected
    with pytest.raises(raysgns.ModelError, match="were in memory"):
        raysgns.resume(tmp_path / "unsaved")
    quick = {"use_ray": False, "threads": 1, "min_count": 1, "sample": 0, "epochs": 3}
    assert fingerprint(raysgns.refresh(tmp_path / "unsaved", data, **options, **quick)) == expected


@pytest.mark.parametrize("num_workers", [1, 3])
def test_drift_is_of_the_first_published_keys(tmp_path, monkeypatch, num_workers):
    monkeypatch.setattr(starting, "LEADING_KEYS", 100)
    before = train(TEXTS, vector_size=16, epochs=1).wv
    before.save_word2vec_format(tmp_path / "start.txt")
    model = train(TEXTS, initial_vectors=tmp_path / "start.txt", num_workers=num_workers)
    first = before.index_to_key[:100]
    cosines = [before.get_vector(key, norm=True) @ model.wv.get_vector(key, norm=True) for key in first]
    assert (model.report.drift.keys, model.report.drift.mean_cosine) == (100, pytest.approx(np.mean(cosines)))
