"""Vectors by key, and the queries on them."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, overload

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.errors import ConfigError, InputError
from raysgns.files.location import Location, PathLike, StorageOptions
from raysgns.model.composed import Pieces
from raysgns.model.formats.export import Exported, arrow_table, export
from raysgns.model.keys import Key, Keys, Neighbours
from raysgns.model.search.index import ExactIndex, best_places
from raysgns.model.spelling import Speller
from raysgns.model.stored import VectorSource

__all__ = ["Key", "KeyedVectors"]

log = logging.getLogger("raysgns")


def _unit(vector: Array) -> Array:
    """The vector at length 1, unless it is zero."""
    return vector / (math.sqrt(vector.dot(vector)) or 1)


def _is_vector(term: Any) -> bool:
    return isinstance(term, np.ndarray) and term.ndim == 1 and term.dtype.kind == "f"


def _as_list(terms: Any) -> list[Any]:
    """One key or vector stands for a list of one. An array of integers is a list of keys."""
    if terms is None:
        return []
    is_one = isinstance(terms, str | bytes) or _is_vector(terms) or not isinstance(terms, Iterable)
    return [terms] if is_one else list(terms)


class KeyedVectors:
    """A read-only table of vectors. It follows gensim's class of the same name, but an integer is always a key.

    The rest of the package works on whole arrays, through `key_array`, `lookup`, `stored`, `pieces`, `speller`,
    `vectors_of`, `cosine_index` and `exported`.
    """

    def __init__(
        self,
        keys: pa.Array,
        counts: Array,
        stored: VectorSource,
        pieces: Pieces | None = None,
        speller: Speller | None = None,
    ) -> None:
        self.key_array = keys
        self.stored = stored
        self.pieces = pieces
        self.speller = speller
        self.lookup = Keys(keys, speller.normalise if speller else None)
        self.counts = counts
        self.vector_size = stored.vector_size

    @cached_property
    def vectors(self) -> Array:
        vectors = self.stored.whole()
        vectors.flags.writeable = False  # norms are cached
        return vectors

    @cached_property
    def cosine_index(self) -> ExactIndex:
        return ExactIndex.of_cosines(self.vectors)

    @property
    def exported(self) -> Exported:
        return Exported(self.key_array, self.counts, self.stored)

    @property
    def index_to_key(self) -> list[Key]:
        return self.lookup.listed

    @property
    def key_to_index(self) -> dict[Key, int]:
        return self.lookup.places

    def __repr__(self) -> str:
        return f"<raysgns.KeyedVectors: {len(self):,} keys, {self.vector_size} dimensions>"

    def __len__(self) -> int:
        return len(self.key_array)

    def __iter__(self) -> Iterator[Key]:
        return iter(self.index_to_key)

    def __contains__(self, key: object) -> bool:
        """Whether the key was trained, in just this spelling. Others may have vectors too."""
        return self.lookup.find(key) is not None

    def spell(self, key: Key) -> Key:
        """The key that a query takes it for: itself if the model has it, and otherwise as training would spell it."""
        return self.lookup.spell(key)  # type: ignore[no-any-return]

    def __getitem__(self, key: Key | Iterable[Key]) -> Array:
        """A copy of a key's vector, or a row for each of several keys."""
        if isinstance(key, str | bytes) or not isinstance(key, Iterable):
            return self._row(key)
        if self.pieces is None:
            return self.stored.take(np.array([self.lookup.place(one) for one in key], np.int64))
        keys = list(key)
        arrays = [self._as_composable(one) for one in keys]
        if None in arrays:
            raise self.lookup.unknown(keys[arrays.index(None)])
        vectors, known = self.vectors_of(pa.concat_arrays([self.key_array[:0], *arrays]))
        if not known.all():
            raise self.lookup.unknown(keys[known.argmin()])
        return vectors

    def vectors_of(self, keys: pa.Array) -> tuple[Array, Array]:
        """A row for each key, and whether it has a vector. The rows of those that have none are zeros."""
        found = map(self.lookup.find, keys.to_pylist())
        places = np.array([-1 if place is None else place for place in found], np.int64)
        vectors = np.zeros((len(keys), self.vector_size), np.float32)
        known = places >= 0
        vectors[known] = self.stored.take(places[known])
        if self.pieces is not None and len(others := np.flatnonzero(~known)):
            vectors[others], known[others] = self.pieces.shares(keys.take(others), own_rows=0)
        return vectors, known

    def get_vector(self, key: Key, norm: bool = False) -> Array:
        """A key's vector; with `norm`, at unit length."""
        return _unit(self._row(key)) if norm else self._row(key)

    def get_mean_vector(
        self,
        keys: Iterable[Key | Array],
        weights: Sequence[float] | Array | None = None,
        pre_normalize: bool = True,
        post_normalize: bool = False,
        ignore_missing: bool = True,
    ) -> Array:
        """The weighted mean of keys' vectors. A vector may stand in for a key, and is taken as it is."""
        if isinstance(keys, str) and ignore_missing and not self._has_vector(keys):
            raise InputError(f"get_mean_vector takes a list of keys, not {keys!r:.60}. Give it model.tokenize(text).")
        terms = _as_list(keys)
        if not terms:
            raise InputError("At least one key or vector is needed.")
        if weights is not None and len(weights) != len(terms):
            raise InputError(f"There are {len(terms)} keys but {len(weights)} weights. Give one weight for each key.")
        mean = np.zeros(self.vector_size, np.float32)
        total = 0.0
        for term, weight in zip(terms, [1.0] * len(terms) if weights is None else weights, strict=True):
            if _is_vector(term) or not ignore_missing or self._has_vector(term):
                mean += weight * self._vector_of(term, pre_normalize)
                total += abs(float(weight))
        if not np.isfinite(mean).all():
            raise InputError("A vector or a weight holds NaN or infinity.")
        return _unit(mean) if post_normalize else mean / (total or 1)

    def similarity(self, w1: Key, w2: Key) -> float:
        """The cosine between two keys."""
        return float(self._vector_of(w1, True) @ self._vector_of(w2, True))

    def doesnt_match(self, words: Iterable[Key]) -> Key:
        """The key that is furthest from the mean of all. Unknown keys are left out, with a warning."""
        given = _as_list(words)
        known: list[Key] = [word for word in given if self._has_vector(word)]
        if not known:
            raise InputError(f"None of {given!r} is in the model.")
        if len(known) < len(given):
            log.warning("Left out, as they are not in the model: %r", [word for word in given if word not in known])
        vectors = np.array([self.get_vector(word, norm=True) for word in known])
        return min(zip((vectors @ vectors.mean(axis=0)).tolist(), known, strict=True))[1]

    @overload
    def most_similar(
        self,
        positive: Any = None,
        negative: Any = None,
        topn: int = 10,
        *,
        restrict_vocab: int | None = None,
        allow: Iterable[Key] | None = None,
        exclude: Iterable[Key] = (),
    ) -> Neighbours: ...

    @overload
    def most_similar(
        self, positive: Any = None, negative: Any = None, *, topn: None, restrict_vocab: int | None = None
    ) -> Array: ...

    @overload
    def most_similar(
        self,
        *,
        queries: Iterable[Any],
        topn: int = 10,
        restrict_vocab: int | None = None,
        allow: Iterable[Key] | None = None,
        exclude: Iterable[Key] = (),
    ) -> list[Neighbours]: ...

    def most_similar(
        self,
        positive: Any = None,
        negative: Any = None,
        topn: int | None = 10,
        *,
        restrict_vocab: int | None = None,
        queries: Iterable[Any] | None = None,
        allow: Iterable[Key] | None = None,
        exclude: Iterable[Key] = (),
    ) -> Any:
        """The `topn` keys nearest to the positive terms less the negative ones, with their cosines, best first.

        A term is a key, a vector, or a pair of one of those and a weight. The query's own keys are
        left out, and so are those of `exclude`. `allow` searches only the keys that it lists, and
        `restrict_vocab` only that many of the first. With `topn=None` the result is an array of all the cosines.

        `queries` asks many questions in one pass and gives a list of results. Each is what
        `positive` would be, and `allow` and `exclude` may then have a list for each.
        """
        if queries is not None and (positive is not None or negative is not None):
            raise ConfigError("Give queries, or positive and negative, not both. A query may hold (key, -1) terms.")
        if not isinstance(restrict_vocab, int | np.integer | None):
            raise ConfigError(
                f"restrict_vocab is a number of the most frequent keys, not a {type(restrict_vocab).__name__}. "
                "To search some keys alone, give them as allow."
            )
        if restrict_vocab is not None and restrict_vocab < 0:
            raise ConfigError(f"restrict_vocab must be at least 0, not {restrict_vocab}.")
        if topn is None and (allow is not None or _as_list(exclude)):
            raise ConfigError("topn=None gives every key's cosine. With allow or exclude, give topn a number.")
        asked = [self._query(one, negative) for one in ([positive] if queries is None else _as_list(queries))]
        index = self.cosine_index.first(restrict_vocab) if restrict_vocab else self.cosine_index
        allowed = self.lookup.allowed_places(allow, exclude, len(asked))
        cosines = index.scores(np.array([vector for vector, _ in asked]))
        results = [
            row if topn is None else self.lookup.with_scores(best_places(row, topn, among, own), row)
            for row, (_, own), among in zip(cosines, asked, allowed, strict=True)
        ]
        return results[0] if queries is None else results

    def to_arrow(self) -> pa.Table:
        """The columns key, count and vector, as in a Parquet export."""
        return arrow_table(self.key_array, self.counts, self.vectors)

    def to_gensim(self) -> Any:
        """A copy for gensim, with the counts. Integer keys become strings, or it would mix in row numbers."""
        from gensim.models import KeyedVectors as GensimVectors

        copy = GensimVectors(self.vector_size)
        copy.index_to_key = self.key_array.cast(pa.large_string()).to_pylist()
        copy.key_to_index = {key: index for index, key in enumerate(copy.index_to_key)}
        copy.vectors = self.stored.take(slice(None))
        copy.next_index = len(self)
        copy.expandos["count"] = np.array(self.counts)
        return copy

    def save_word2vec_format(
        self,
        fname: PathLike,
        *,
        binary: bool = False,
        write_header: bool = True,
        escape: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        """Writes word2vec's text or binary format, or without the header GloVe's. See `Model.export`."""
        if binary and not write_header:
            raise ConfigError("The binary format cannot be read without its header. Leave write_header on.")
        format = "word2vec-binary" if binary else "word2vec" if write_header else "glove"
        export(self.exported, Location.of(fname, storage_options), format, escape)

    def _row(self, key: Any) -> Array:
        if (place := self.lookup.seek(key)) is not None:
            return self.stored.take(np.array([place])).reshape(-1)
        if (vector := self._from_pieces(key)) is None:
            raise self.lookup.unknown(key)
        return vector

    def _has_vector(self, key: Any) -> bool:
        return self.lookup.seek(key) is not None or self._from_pieces(key) is not None

    def _from_pieces(self, key: Any) -> Array | None:
        if self.pieces is None or (keys := self._as_composable(key)) is None:
            return None
        vectors, known = self.pieces.shares(keys, own_rows=0)
        return vectors[0] if known[0] else None

    def _as_composable(self, key: Any) -> pa.Array | None:
        """The n-grams of a whole text would make a vector that no word of it has."""
        spelt = self.spell(key)
        if self.speller and isinstance(spelt, str) and self.speller.is_text(spelt) and spelt not in self:
            return None
        return self.lookup.as_array(spelt)

    def _vector_of(self, term: Any, norm: bool) -> Array:
        if not _is_vector(term):
            return self.get_vector(term, norm)
        if len(term) != self.vector_size:
            raise InputError(f"A vector has {len(term)} numbers, but the model's have {self.vector_size}.")
        return term  # type: ignore[no-any-return]

    def _query(self, positive: Any, negative: Any) -> tuple[Array, set[int]]:
        """A unit vector, and the places of the keys that it was made from."""
        place = self.lookup.seek(positive) if negative is None else None
        if place is not None:  # on a small table, the rest would double the time
            return self.cosine_index.rows(place), {place}
        weighted = [
            term if isinstance(term, tuple | list) and len(term) == 2 else (term, sign)
            for terms, sign in ((positive, 1.0), (negative, -1.0))
            for term in _as_list(terms)
        ]
        terms = [term for term, _ in weighted]
        weights = [weight for _, weight in weighted]
        if not all(isinstance(weight, int | float | np.number) for weight in weights):
            raise InputError("A pair must be a term and its weight. To ask several questions at once, use queries.")
        vector = self.get_mean_vector(terms, weights, post_normalize=True, ignore_missing=False)
        return vector, {place for place in map(self.lookup.seek, terms) if place is not None}
