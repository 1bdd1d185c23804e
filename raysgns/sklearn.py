"""A scikit-learn transformer from texts to vectors."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, Self

import pyarrow as pa
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from raysgns.api import train
from raysgns.arrays import Array
from raysgns.data.tables.frames import is_ray_dataset
from raysgns.errors import ConfigError, InputError
from raysgns.files.location import PathLike
from raysgns.model.model import Model, load

__all__ = ["TextVectorizer"]


class TextVectorizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Trains a model on texts or token lists, and gives the vector of `Model.infer` for each.

    The parameters are options of `raysgns.train`, where None is the default. `options` holds any others. With `model`,
    a trained model or its folder, nothing is trained, and `fit` may be left out.
    """

    def __init__(
        self,
        model: Model | PathLike | None = None,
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
        self.model = model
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

    def __sklearn_is_fitted__(self) -> bool:
        return self.model is not None or hasattr(self, "model_")

    def __sklearn_clone__(self) -> Self:
        """A model never changes, so the clones of a grid search share it."""
        parameters = self.get_params(deep=False)
        return type(self)(parameters.pop("model"), **clone(parameters, safe=False))

    @property
    def _n_features_out(self) -> int:
        return int(self._vectors([]).shape[1])

    def fit(self, X: Any = None, y: Any = None) -> Self:
        named = {name: value for name, value in self.get_params(deep=False).items() if value is not None}
        others = dict(named.pop("options", {}))
        if twice := sorted(named.keys() & others.keys()):
            raise ConfigError(f"{twice[0]} is given both as a parameter and in options. Take it out of options.")
        if (given := named.pop("model", None)) is None:
            # The copy is in memory. joblib would send a mapped file by its name, and this one's folder is gone.
            self.model_ = copy.deepcopy(train(_rows(X), **others, **named))
            return self
        storage_options = others.pop("storage_options", None)
        if unused := sorted(named | others):
            raise ConfigError(f"The model is trained already, so {unused[0]} would have no effect. Leave it out.")
        self.model_ = given if isinstance(given, Model) else load(given, storage_options=storage_options)
        return self

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Array:
        texts = _readable_twice(X)
        return self.fit(texts, y, **fit_params).transform(texts)

    def transform(self, X: Any) -> Array:
        """A float32 row for each text. One with no known token gets zeros. Under next-item, the rows are histories."""
        return self._vectors(X)

    def _vectors(self, X: Any) -> Array:
        check_is_fitted(self)
        if not hasattr(self, "model_"):
            self.fit()
        if self.model_.config.objective == "next-item":
            return self.model_.infer(histories=X)
        return self.model_.infer(texts=_rows(X))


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
