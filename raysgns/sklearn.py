"""A scikit-learn transformer from texts to vectors."""

import copy
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from raysgns.api import train
from raysgns.arrays import Array
from raysgns.data.documents import read_documents
from raysgns.data.source import MemorySource, common_type
from raysgns.data.text.tokenize import tokenize
from raysgns.errors import ConfigError, InputError
from raysgns.model.inference import warn_of_empty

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
        self.objective, self.vector_size, self.window, self.negative = objective, vector_size, window, negative
        self.min_count, self.sample, self.epochs, self.learning_rate = min_count, sample, epochs, learning_rate
        self.min_n, self.max_n, self.phrases, self.tokenizer = min_n, max_n, phrases, tokenizer
        self.seed, self.threads, self.options = seed, threads, options

    def fit(self, X: Any, y: Any = None) -> Self:
        named = {name: value for name, value in self.get_params(deep=False).items() if value is not None}
        others = named.pop("options", {})
        if twice := sorted(named.keys() & others.keys()):
            raise ConfigError(f"{twice[0]} is given both as a parameter and in options. Take it out of options.")
        # The copy is in memory. joblib would send a mapped file by its name, and this one's folder is gone.
        self.model_ = copy.deepcopy(train(_rows(X), **others, **named))
        self._n_features_out = self.model_.config.vector_size
        return self

    def transform(self, X: Any) -> Array:
        """A float32 row for each text. One with no known token gets zeros."""
        check_is_fitted(self)
        config = self.model_.config
        if config.has_documents:
            return self.model_.infer(_rows(X))
        results = list(map(self._means, read_documents(_rows(X), config)))
        warn_of_empty(sum(int((counts == 0).sum()) for _, counts in results))
        return np.concatenate([np.zeros((0, config.vector_size), np.float32), *(means for means, _ in results)])

    def _means(self, piece: MemorySource) -> tuple[Array, Array]:
        """Each row's mean, and the number of its tokens that have vectors."""
        words = self.model_.wv
        common_type([piece], "key_type", words._keys.type, "key")
        tokens = tokenize(piece.chunk.texts, self.model_.config.tokenizer, words._keys.type, piece.name)
        tokens = self.model_._joiner().join(tokens)
        encoded = tokens.values.dictionary_encode()
        vectors, known = words._vectors_of(encoded.dictionary)
        columns, offsets = encoded.indices.to_numpy(), np.append(0, np.cumsum(tokens.lengths))
        members = csr_array((known[columns].astype(np.float32), columns, offsets), (len(offsets) - 1, len(known)))
        counts = members.sum(axis=1)
        return members @ vectors / np.maximum(counts, 1)[:, None], counts


def _rows(texts: Any) -> Any:
    """`train` would take a list of strings for paths."""
    if isinstance(texts, str):
        raise InputError("Give a list of texts or of token lists. Put a single text in a list.")
    return iter(texts) if isinstance(texts, list | tuple) else texts
