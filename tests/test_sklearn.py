import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from tqdm import tqdm

from raysgns import ConfigError, InputError
from raysgns.sklearn import TextVectorizer
from tests.reference import text_vector
from tests.support import topic_table, train

TABLE = topic_table(200)
TEXTS, LABELS = TABLE["text"].to_pylist(), TABLE["label"].to_numpy()
SMALL = TextVectorizer(vector_size=8, min_count=1, sample=0, epochs=2, threads=1, options={"use_ray": False})


def fitted(texts=TEXTS, **options):
    return clone(SMALL).set_params(**options).fit(texts)


def test_a_text_gets_the_weighted_mean_of_its_known_words(caplog):
    vectorizer = fitted(tokenizer="words")
    wv, vectors = vectorizer.model_.wv, vectorizer.transform(["T0w0, t1w0 unknown t0w0", "unknown", None, ""])
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors[0], text_vector(wv, ["t0w0", "t1w0", "t0w0"]), atol=1e-4)
    assert not vectors[1:].any()
    assert "3 of the texts had no known token" in caplog.text
    assert vectorizer.transform([]).shape == (0, 8)


def test_texts_that_can_be_read_only_once_get_a_row_each():
    expected = fitted().transform(TEXTS)
    once = [(text for text in TEXTS), map(str.split, TEXTS), tqdm(iter(TEXTS), disable=True), TABLE.to_reader()]
    for texts in once:
        np.testing.assert_array_equal(clone(SMALL).fit_transform(texts), expected)


def test_phrases_are_joined():
    vectorizer = fitted([f"{text} new york" for text in TEXTS], phrases=1)
    expected = text_vector(vectorizer.model_.wv, ["new_york"])
    np.testing.assert_allclose(vectorizer.transform(["new york"])[0], expected, atol=1e-4)


def test_every_kind_of_column_gives_the_same_vectors():
    expected = fitted().transform(TEXTS)
    for texts in (np.array(TEXTS), pd.Series(TEXTS), pd.DataFrame({"body": TEXTS}), [text.split() for text in TEXTS]):
        np.testing.assert_array_equal(clone(SMALL).fit_transform(texts), expected)
    frame = fitted().set_output(transform="pandas").transform(TEXTS)
    assert list(frame) == [f"textvectorizer{number}" for number in range(8)]


@pytest.mark.parametrize("objective", ["sgns", "spherical"])
def test_it_survives_pickling(objective):
    vectorizer = fitted(objective=objective)
    expected = vectorizer.transform(TEXTS[:5])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(vectorizer)).transform(TEXTS[:5]), expected)
    np.testing.assert_array_equal(expected, vectorizer.model_.infer(TEXTS[:5]))


def test_a_grid_search_in_several_processes_finds_the_better_size():
    pipeline = make_pipeline(SMALL, LogisticRegression(C=100))
    search = GridSearchCV(pipeline, {"textvectorizer__vector_size": [1, 16]}, cv=2, n_jobs=2, error_score="raise")
    search.fit(TEXTS, LABELS)
    assert search.best_params_ == {"textvectorizer__vector_size": 16}
    assert search.best_score_ > 0.95
    (predicted,) = joblib.Parallel(2)([joblib.delayed(search.best_estimator_.predict)(TEXTS)])
    np.testing.assert_array_equal(predicted, search.predict(TEXTS))


def test_a_trained_model_or_its_folder_needs_no_fit(tmp_path):
    model = train(TABLE, tmp_path)
    expected = model.infer(TEXTS)
    for given in (model, tmp_path):
        assert len(TextVectorizer(given).get_feature_names_out()) == 16
        np.testing.assert_array_equal(TextVectorizer(given).transform(TEXTS), expected)
        np.testing.assert_array_equal(clone(TextVectorizer(given)).fit(["other words"]).transform(TEXTS), expected)
    assert TextVectorizer(model).transform(["t0w0", "t1w0"]).shape == (2, 16)  # rows of X are never one text's tokens
    with pytest.raises(ConfigError, match="epochs would have no effect"):
        TextVectorizer(model, epochs=3).fit(TEXTS)

    pipeline = make_pipeline(TextVectorizer(train(TABLE)), LogisticRegression())
    assert cross_val_score(pipeline, TEXTS, LABELS, cv=2, n_jobs=2, error_score="raise").min() > 0.95


def test_mistakes_are_refused():
    with pytest.raises(NotFittedError):
        SMALL.transform(TEXTS)
    with pytest.raises(InputError, match="single text in a list"):
        fitted("corpus.txt")
    with pytest.raises(ConfigError, match="epochs is given both"):
        fitted(options={"epochs": 3})


def test_a_generator_gives_a_row_for_each_text():
    texts = ["a b c", "b c d", "c a"] * 5
    vectorizer = TextVectorizer(vector_size=8, min_count=1, sample=0, epochs=1, threads=1, options={"use_ray": False})
    expected = vectorizer.fit_transform(texts)
    assert expected.shape == (15, 8)
    assert np.array_equal(vectorizer.fit_transform(text for text in texts), expected)
