"""A scikit-learn transformer from texts to vectors."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from raysgns.api import train
from raysgns.arrays import Array
from raysgns.data.source import MemorySource
from raysgns.data.tables.frames import is_ray_dataset
from raysgns.errors import ConfigError, InputError
from raysgns.model.inference import vectors_of_texts

__all__ = ["TextVectorizer"]


class TextVectorizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Trains a model on texts or token lists, and gives a vector for each.

    That is `Model.infer`'s with the objective "spherical", and otherwise the mean of the words' vectors.
    The parameters are options of `raysgns.train`, where None is the default. `options` holds any others.
    """

    def __init__(
        self,
        *,
        objective: str | None = None,
        vector_size: int | None = None,
        window: int | None = None,
        negative: int | None = None,
        min_count: int | None = None,
        sample: float | None = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        min_n: int | None = None,
        max_n: int | None = None,
        phrases: int | None = None,
        tokenizer: str | None = None,
        seed: int | None = None,
        threads: int | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.objective = objective
        self.vector_size = vector_size
        self.window = window
        self.negative = negative
        self.min_count = min_count
        self.sample = sample
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.min_n = min_n
        self.max_n = max_n
        self.phrases = phrases
        self.tokenizer = tokenizer
        self.seed = seed
        self.threads = threads
        self.options = options

    def fit(self, X: Any, y: Any = None) -> Self:
        named = {name: value for name, value in self.get_params(deep=False).items() if value is not None}
        others = named.pop("options", {})
        if twice := sorted(named.keys() & others.keys()):
            raise ConfigError(f"{twice[0]} is given both as a parameter and in options. Take it out of options.")
        # The copy is in memory. joblib would send a mapped file by its name, and this one's folder is gone.
        self.model_ = copy.deepcopy(train(_rows(X), **others, **named))
        self._n_features_out = self.model_.config.vector_size
        return self

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Array:
        texts = _readable_twice(X)
        return self.fit(texts, y, **fit_params).transform(texts)

    def transform(self, X: Any) -> Array:
        """A float32 row for each text. One with no known token gets zeros."""
        check_is_fitted(self)
        config = self.model_.config
        if config.has_documents:
            return self.model_.infer(_rows(X))
        return vectors_of_texts(_rows(X), config, self._means)

    def _means(self, piece: MemorySource) -> tuple[Array, Array]:
        """Each row's mean, and the number of its tokens that have vectors."""
        model = self.model_.pinned("words")
        tokens = model.speller.tokens_of(piece)
        encoded = tokens.values.dictionary_encode()
        vectors, known = model.table("words").vectors_of(encoded.dictionary)
        columns = encoded.indices.to_numpy()
        offsets = np.append(0, np.cumsum(tokens.lengths))
        members = csr_array((known[columns].astype(np.float32), columns, offsets), (len(offsets) - 1, len(known)))
        counts = members.sum(axis=1)
        return members @ vectors / np.maximum(counts, 1)[:, None], counts


def _readable_twice(texts: Any) -> Any:
    """A generator, or whatever wraps one, is spent after `fit`."""
    if isinstance(texts, pa.RecordBatchReader):
        return texts.read_all()
    if not isinstance(texts, Iterable) or hasattr(texts, "__getitem__") or is_ray_dataset(texts):
        return texts
    return [list(row) if isinstance(row, list | Iterator) else row for row in texts]


def _rows(texts: Any) -> Any:
    """`train` would take a list of strings for paths."""
    if isinstance(texts, str):
        raise InputError("Give a list of texts or of token lists. Put a single text in a list.")
    return iter(texts) if isinstance(texts, list | tuple) else texts
