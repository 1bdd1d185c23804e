"""Vectors by key, and the queries on them."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NoReturn, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.errors import ConfigError, InputError
from raysgns.files.location import Location, PathLike, StorageOptions
from raysgns.model.composed import Pieces
from raysgns.model.formats.export import Exported, export, export_counts
from raysgns.model.formats.for_gensim import gensim_copy
from raysgns.model.formats.parquet import arrow_table
from raysgns.model.keys import Key, Keys, Neighbours, is_many, searched_together
from raysgns.model.moving_in.advice import FOR_VECTORS, READ_ONLY, advising
from raysgns.model.search.index import ExactIndex, best_places
from raysgns.model.spelling import Speller
from raysgns.model.stored import NarrowRows, VectorSource

__all__ = ["Key", "KeyedVectors"]

_COSMUL_EPSILON = 1e-6  # gensim's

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


def _between(among: Array | None, start: int, stop: int) -> Array | None:
    """The places to search in a table that has been cut off at `stop`."""
    if among is None:
        return np.arange(start, stop) if start else None
    return among[slice(*among.searchsorted((start, stop)))]


def _cosine(first: Array, second: Array) -> float:
    """Exactly 1 for equal vectors, and 0 if one is zero."""
    first = first.astype(np.float64)
    second = second.astype(np.float64)
    return float(first @ second / (math.sqrt((first @ first) * (second @ second)) or 1))


class _EmptyListError(InputError, ZeroDivisionError):
    """Programs that were written for gensim catch the second."""


@advising(FOR_VECTORS)
class KeyedVectors:
    """A read-only table of vectors. It follows gensim's class of the same name, but an integer is always a key.

    The rest of the package works on whole arrays, through `key_array`, `lookup`, `stored`, `pieces`, `subwords`,
    `speller`, `vectors_of`, `cosine_index` and `exported`.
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
        # A row's scale has no part in its cosines.
        return ExactIndex.of_cosines(self.stored.values if isinstance(self.stored, NarrowRows) else self.vectors)

    @property
    def subwords(self) -> Pieces | None:
        """Its pieces, if those include n-grams."""
        return self.pieces if self.pieces and self.pieces.config.max_n else None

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

    def __setitem__(self, key: object, vector: object) -> NoReturn:
        raise TypeError(READ_ONLY)

    def has_index_for(self, key: Key) -> bool:
        """The same as `in`."""
        return key in self

    def get_index(self, key: Key, default: int | None = None) -> int:
        """The key's row in `vectors`. Like `in`, this takes the key in just this spelling."""
        if (place := self.lookup.find(key)) is not None:
            return place
        if default is None:
            raise self.lookup.unknown(key)
        return default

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

    def get_normed_vectors(self) -> Array:
        """A copy of `vectors` with each row at unit length. A row of zeros stays so."""
        return self.cosine_index.rows(slice(None))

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
        return _cosine(self._vector_of(w1, False), self._vector_of(w2, False))

    def n_similarity(self, ws1: Iterable[Key], ws2: Iterable[Key]) -> float:
        """The cosine between the means of two lists of keys. Unknown keys are left out."""
        lists = [keys if isinstance(keys, str) else _as_list(keys) for keys in (ws1, ws2)]
        if not all(lists):
            raise _EmptyListError("n_similarity needs at least one key in each list.")
        return _cosine(*(self.get_mean_vector(keys, pre_normalize=False) for keys in lists))

    def distance(self, w1: Key, w2: Key) -> float:
        """One less the cosine between two keys."""
        return 1 - self.similarity(w1, w2)

    def distances(self, word_or_vector: Key | Sequence[float] | Array, other_words: Iterable[Key] = ()) -> Array:
        """The `distance` from a key or a vector to each of some keys, or with none to every key."""
        term = np.asarray(word_or_vector, np.float32) if is_many(word_or_vector) else word_or_vector
        others = _as_list(other_words)
        index = ExactIndex.of_cosines(self[others]) if others else self.cosine_index
        return 1 - next(index.scores(self._query([term], None)[0][None]))

    def closer_than(self, key1: Key, key2: Key) -> list[Key]:
        """The keys that are nearer to the first than the second is, in the table's order."""
        return self.key_array.take(self._places_closer_than(key1, key2)).to_pylist()  # type: ignore[no-any-return]

    def rank(self, key1: Key, key2: Key) -> int:
        """The second key's place among the neighbours of the first. The nearest has 1."""
        return len(self._places_closer_than(key1, key2)) + 1

    def most_similar_to_given(self, key1: Key, keys_list: Iterable[Key]) -> Key:
        """The one of some keys that is nearest to a key."""
        keys: list[Key] = _as_list(keys_list)
        if not keys:
            raise InputError("most_similar_to_given needs at least one key to choose from.")
        return keys[self.distances(key1, keys).argmin()]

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
        clip_start: int = 0,
        clip_end: int | None = None,
        restrict_vocab: int | None = None,
        *,
        allow: Iterable[Key] | None = None,
        exclude: Iterable[Key] = (),
    ) -> Neighbours: ...

    @overload
    def most_similar(
        self,
        positive: Any = None,
        negative: Any = None,
        *,
        topn: None,
        clip_start: int = 0,
        clip_end: int | None = None,
        restrict_vocab: int | None = None,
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
        clip_start: int = 0,
        clip_end: int | None = None,
        restrict_vocab: int | None = None,
        indexer: None = None,
        *,
        queries: Iterable[Any] | None = None,
        allow: Iterable[Key] | None = None,
        exclude: Iterable[Key] = (),
    ) -> Any:
        """The `topn` keys nearest to the positive terms less the negative ones, with their cosines, best first.

        A term is a key, a vector, or a pair of one of those and a weight. The query's own keys are
        left out, and so are those of `exclude`. `allow` searches only the keys that it lists,
        `restrict_vocab` only that many of the first, and `clip_start` and `clip_end` only the rows between them.
        With `topn=None` the result is an array of all the cosines.

        `queries` asks many questions in one pass and gives a list of results. Each is what
        `positive` would be, and `allow` and `exclude` may then have a list for each.
        """
        if queries is not None and (positive is not None or negative is not None):
            raise ConfigError("Give queries, or positive and negative, not both. A query may hold (key, -1) terms.")
        if indexer is not None:
            raise ConfigError("The search is exact, and takes no indexer. Give many questions at once, as queries.")
        if topn is None and (allow is not None or _as_list(exclude)):
            raise ConfigError("topn=None gives every key's cosine. With allow or exclude, give topn a number.")
        asked = [self._query(one, negative) for one in ([positive] if queries is None else _as_list(queries))]
        start, stop = self._searched_rows(restrict_vocab, clip_start, clip_end)
        index = self.cosine_index if stop == len(self) else self.cosine_index.first(stop)
        vectors = np.array([vector for vector, _ in asked])
        if topn is None:
            results: list[Any] = [row[start:] for row in index.scores(vectors)]
        else:
            filters = self.lookup.filters(allow, exclude, len(asked))
            results = []
            for alike in searched_together(asked, filters, len(asked)):
                among = _between(alike[0][1].among, start, stop)
                cosines = index.scores(vectors[len(results) : len(results) + len(alike)], among)
                for row, ((_, own), filter) in zip(cosines, alike, strict=True):
                    best = best_places(row, int(topn), among, own.union(filter.left_out.tolist()))
                    results.append(self.lookup.with_scores(*best))
        return results[0] if queries is None else results

    def similar_by_key(self, key: Key, topn: Any = 10, restrict_vocab: int | None = None) -> Any:
        """`most_similar` of one key."""
        return self.most_similar([key], topn=topn, restrict_vocab=restrict_vocab)

    def similar_by_word(self, word: Key, topn: Any = 10, restrict_vocab: int | None = None) -> Any:
        """`most_similar` of one word."""
        return self.similar_by_key(word, topn, restrict_vocab)

    def similar_by_vector(
        self, vector: Sequence[float] | Array, topn: Any = 10, restrict_vocab: int | None = None
    ) -> Any:
        """`most_similar` of one vector."""
        term = np.asarray(vector, np.float32).reshape(-1) if is_many(vector) else vector
        return self.most_similar([term], topn=topn, restrict_vocab=restrict_vocab)

    def most_similar_cosmul(
        self, positive: Any = None, negative: Any = None, topn: int | None = 10, restrict_vocab: int | None = None
    ) -> Any:
        """As `most_similar`, but a score is the product of the positive terms' cosines over that of the negative ones.

        This is Levy and Goldberg's 3CosMul. Each cosine is first brought between 0 and 1, and terms have no weights.
        """
        positives = _as_list(positive)
        terms = positives + _as_list(negative)
        if not positives:
            raise InputError("At least one positive key or vector is needed.")
        vectors = np.array([self.get_mean_vector([term], ignore_missing=False) for term in terms], np.float32)
        index = self.cosine_index.first(self._searched_rows(restrict_vocab)[1])
        factors = (1 + np.array(list(index.scores(vectors)))) / 2
        scores = factors[: len(positives)].prod(axis=0) / (factors[len(positives) :].prod(axis=0) + _COSMUL_EPSILON)
        if topn is None:
            return scores
        return self.lookup.with_scores(*best_places(scores, int(topn), left_out=self._places_of(terms)))

    def to_arrow(self) -> pa.Table:
        """The columns key, count and vector, as in a Parquet export."""
        return arrow_table(self.key_array, self.counts, self.vectors)

    def to_gensim(self) -> Any:
        """A copy for gensim, with the counts and any subwords. Integer keys become strings."""
        return gensim_copy(self.key_array, self.counts, self.stored.take(slice(None)), self.subwords)

    def save_word2vec_format(
        self,
        fname: PathLike,
        fvocab: PathLike | None = None,
        binary: bool = False,
        *,
        write_header: bool = True,
        prefix: str = "",
        escape: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        """Writes word2vec's text or binary format, or without the header GloVe's. See `Model.export`.

        `fvocab` gets a key and its count on each line, and `prefix` is put before every key.
        """
        if binary and not write_header:
            raise ConfigError("The binary format cannot be read without its header. Leave write_header on.")
        format = "word2vec-binary" if binary else "word2vec" if write_header else "glove"
        keys = self.key_array.cast(pa.large_string())
        table = self.exported._replace(keys=pc.utf8_replace_slice(keys, 0, 0, prefix))
        export(table, Location.of(fname, storage_options), format, escape)
        if fvocab is not None:
            export_counts(table, Location.of(fvocab, storage_options), escape)

    def _searched_rows(
        self, restrict_vocab: int | None, clip_start: int = 0, clip_end: int | None = None
    ) -> tuple[int, int]:
        """As in gensim, `restrict_vocab` wins, and an end of 0 is no end."""
        for name, rows in {"restrict_vocab": restrict_vocab, "clip_start": clip_start, "clip_end": clip_end}.items():
            if not isinstance(rows, int | np.integer | None):
                raise ConfigError(
                    f"{name} is a number of the most frequent keys, not a {type(rows).__name__}. "
                    "To search some keys alone, give them as allow."
                )
            if rows is not None and rows < 0:
                raise ConfigError(f"{name} must be at least 0, not {rows}.")
        searched = slice(restrict_vocab) if restrict_vocab else slice(clip_start, clip_end or None)
        return searched.indices(len(self))[:2]

    def _places_closer_than(self, key1: Key, key2: Key) -> Array:
        cosines = self.most_similar([key1], topn=None)
        is_closer = cosines > cosines[self.lookup.place(key2)]
        is_closer[list(self._places_of([key1]))] = False
        return np.flatnonzero(is_closer)

    def _places_of(self, terms: list[Any]) -> set[int]:
        return {place for place in map(self.lookup.seek, terms) if place is not None}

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
        return vector, self._places_of(terms)
