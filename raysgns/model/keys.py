"""Finding a key's place in a table, and what to say when it has none."""

import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array, empty
from raysgns.errors import InputError, UnknownKeyError, did_you_mean

if TYPE_CHECKING:
    from raysgns.vocab.index import KeyIndex

Key = str | int
Neighbours = list[tuple[Key, float]]

# Building the dictionary costs about as much as this many scans of the keys.
_SCANS_BEFORE_DICTIONARY = 50
# Arrow hashes the whole table in each call, which costs about as much as this many.
_SCANS_A_HASHING = 10
# So many keys are looked up by compiled code, which is worth importing for them.
_KEYS_FOR_INDEX = 10_000
# A search steps over this many excluded rows. With more, it is told which rows remain.
_MOST_LEFT_OUT = 1_000
# difflib takes microseconds a key, so it sees only the keys that share most letter pairs with the unknown one.
_CANDIDATES = 300
_LETTER_PAIRS = 12
_WHOLE_NUMBER = re.compile(r"\s*(-?[0-9]{1,19})(\.0*)?\s*")

log = logging.getLogger("raysgns")


def is_many(items: Any) -> bool:
    return not isinstance(items, str | int | bytes) and isinstance(items, Iterable)


class Filter(NamedTuple):
    """Which places a query may be given."""

    among: Array | None = None  # ascending. None stands for all.
    left_out: Array = empty(np.int64)

    def passes(self, places: Array) -> Array:
        passes = ~np.isin(places, self.left_out)
        if self.among is not None:
            passes &= self.among.searchsorted(places, "right") > self.among.searchsorted(places)
        return passes


def searched_together(
    queries: Iterable[Any], filters: Iterable[Filter], most: int
) -> Iterator[list[tuple[Any, Filter]]]:
    """Runs of at most so many queries, with their filters, that have the same `among`."""
    run: list[tuple[Any, Filter]] = []
    for query, filter in zip(queries, filters, strict=False):
        if run and (len(run) >= most or filter.among is not run[0][1].among):
            yield run
            run = []
        run.append((query, filter))
    if run:
        yield run


class Keys:
    """The keys of a table, in its order. The first few lookups scan them, so that a short script starts at once."""

    def __init__(self, array: pa.Array, normalise: Callable[[str], str] | None = None) -> None:
        self.array = array
        self._are_integers = pa.types.is_integer(array.type)
        self._normalise = None if self._are_integers else normalise
        self._scans_left = _SCANS_BEFORE_DICTIONARY

    @cached_property
    def listed(self) -> list[Key]:
        return self.array.to_pylist()  # type: ignore[no-any-return]

    @cached_property
    def places(self) -> dict[Key, int]:
        self._scans_left = 0
        return dict(zip(self.listed, range(len(self.array)), strict=True))

    def at(self, place: int) -> Key:
        return self.listed[place] if self._scans_left <= 0 else self.array[place].as_py()

    def find(self, key: Any) -> int | None:
        if not isinstance(key, int | np.integer if self._are_integers else str):
            return None
        if self._scans_left <= 0:
            return self.places.get(key)
        self._scans_left -= 1
        if (sought := self.as_array(key)) is None:
            return None
        place: int = pc.index(self.array, sought[0]).as_py()
        return place if place >= 0 else None

    def spell(self, key: Any) -> Any:
        """The key itself if the table has it, and otherwise as training would have spelt it."""
        if self._normalise is None or not isinstance(key, str) or self.find(key) is not None:
            return key
        return self._normalise(key)

    def seek(self, key: Any) -> int | None:
        """The place of the key's `spell`. `find` takes it only as it is."""
        if (place := self.find(key)) is not None or self._normalise is None or not isinstance(key, str):
            return place
        return self.find(self._normalise(key))

    def place(self, key: Any) -> int:
        if (place := self.seek(key)) is None:
            raise self.unknown(key)
        return place

    def converted(self, key: Any) -> Any:
        """A whole number in the table's own type. Web requests bring ids as text, and pandas as floats."""
        if isinstance(key, pa.Scalar):
            key = key.as_py()
        if isinstance(key, bytes):
            key = key.decode(errors="replace")
        if isinstance(key, float | np.floating) and float(key).is_integer():
            if abs(np.spacing(key)) > 1:
                raise InputError(f"The key {key} is a float too large to hold every digit. Give ids as integers.")
            key = int(key)
        elif isinstance(key, Decimal) and key.is_finite() and key == int(key):
            key = int(key)
        if self._are_integers:
            digits = isinstance(key, str) and _WHOLE_NUMBER.fullmatch(key)
            return int(digits[1]) if digits else key
        return str(key) if isinstance(key, int | np.integer | UUID) else key

    def find_all(self, keys: pa.Array) -> Array:
        """The place of each key, or -1. They have the table's type, and no nulls."""
        return self._index.find(keys).astype(np.int64)

    def find_without_numba(self, keys: pa.Array) -> Array:
        """The same places, for a service that must start quickly."""
        if len(keys) >= len(self.array) or self._scans_left > 0:
            self._scans_left -= _SCANS_A_HASHING
            return np.array(pc.index_in(keys, self.array).fill_null(-1), np.int64)
        encoded = keys.dictionary_encode()
        found = map(self.places.get, encoded.dictionary.to_pylist(), itertools.repeat(-1))
        return np.fromiter(found, np.int64)[encoded.indices.to_numpy()]

    @cached_property
    def _index(self) -> "KeyIndex":
        from raysgns.vocab.index import KeyIndex  # imports Numba

        return KeyIndex.of(self.array)

    def places_of(self, keys: Any) -> Array:
        """The place of each of a list or an array of keys, as `converted` and `seek` take it, or -1."""
        if len(keys) >= _KEYS_FOR_INDEX and (array := self._in_own_type(keys)) is not None:
            places = self.find_all(array)
            if self._normalise is not None:
                others = np.flatnonzero(places < 0)
                places[others] = self._places_one_by_one(array.take(others).to_pylist())
            return places
        return self._places_one_by_one(_as_list(keys))

    def _places_one_by_one(self, keys: list[Any]) -> Array:
        if set(map(type, keys)) - {int if self._are_integers else str}:
            if any(map(is_many, keys)):
                raise InputError(
                    "A list of keys holds another list. Give one flat list, or one for each of several queries."
                )
            keys = list(map(self.converted, keys))
        return np.array([-1 if place is None else place for place in map(self.seek, keys)], np.int64)

    def _in_own_type(self, keys: Any) -> pa.Array | None:
        """None if any key is missing, or has to be converted."""
        try:
            array = pa.array(keys) if isinstance(keys, list | np.ndarray) else keys
            is_string = pa.types.is_string(array.type) or pa.types.is_large_string(array.type)
            if not array.null_count and (pa.types.is_integer(array.type) if self._are_integers else is_string):
                return array.cast(self.array.type)
        except (pa.ArrowException, OverflowError, UnicodeError):
            pass
        return None

    def known_places(self, given: Any) -> Array:
        """The places of one key or many, in their order. Keys that the table lacks are skipped."""
        keys = _gathered(given)
        places = self.places_of(keys)
        known = places[places >= 0]
        # No such key can ever be known, so this is a mistake and not a new item.
        if len(keys) and not len(known) and self._is_of_wrong_type(first := _as_list(keys[:1])[0]):
            log.warning("Skipped keys of the wrong type: %s", self.unknown(first))
        return known

    def filters(self, allow: Any, exclude: Any, queries: int) -> Iterable[Filter]:
        """One for each query. Either may be one list of keys for all the queries, or a list for each.

        Queries that have their `allow` in common get the same `among`, so that they can be searched together.
        """
        allowed = [
            None if keys is None else self._ascending(self.known_places(keys))
            for keys in _for_each(allow, queries, "allow")
        ]
        excluded = [self._excluded_places(keys) for keys in _for_each(exclude, queries, "exclude")]
        if len(allowed) == len(excluded) == 1:
            return itertools.repeat(self._filter(allowed[0], excluded[0]), queries)
        return itertools.islice(map(self._filter, itertools.cycle(allowed), itertools.cycle(excluded)), queries)

    def _excluded_places(self, keys: Any) -> Array:
        """What could be no key at all is refused. Skipping it would show just what was to be left out."""
        if keys is None or not len(keys := _gathered(keys)):
            return empty(np.int64)
        places = self.places_of(keys)
        for key in itertools.compress(_as_list(keys), places < 0) if (places < 0).any() else ():
            if self._is_of_wrong_type(key):
                raise InputError(f"exclude has a key of the wrong type: {self.unknown(key)}")
        return np.asarray(places[places >= 0])

    def _is_of_wrong_type(self, key: Any) -> bool:
        key = self.converted(key)
        is_missing = key is None or (isinstance(key, float | np.floating) and np.isnan(key))
        return not is_missing and not isinstance(key, int | np.integer if self._are_integers else str)

    def _ascending(self, places: Array) -> Array:
        """Without repeats. Marking them costs a pass over the table, and is quicker than sorting many."""
        if len(places) < _KEYS_FOR_INDEX:
            return np.unique(places)
        is_there = np.zeros(len(self.array), bool)
        is_there[places] = True
        return np.flatnonzero(is_there)

    def _filter(self, allowed: Array | None, excluded: Array) -> Filter:
        if len(excluded) <= _MOST_LEFT_OUT:
            return Filter(allowed, excluded)
        remains = np.ones(len(self.array), bool)
        remains[excluded] = False
        return Filter(np.flatnonzero(remains) if allowed is None else allowed[remains[allowed]])

    def with_scores(self, places: Array, scores: Array) -> Neighbours:
        """The keys at some places, each with its score."""
        return list(zip(map(self.at, places.tolist()), scores.tolist(), strict=True))

    def unknown(self, key: Any) -> UnknownKeyError:
        return UnknownKeyError(_Unknown(key.item() if isinstance(key, np.generic) else key, self))

    def as_array(self, key: Any) -> pa.Array | None:
        """An array of that one key, unless no key of this table could be like it."""
        if not isinstance(key, int | np.integer if self._are_integers else str):
            return None
        try:
            return self._from_bytes(key)
        except (OverflowError, UnicodeError, pa.ArrowInvalid):
            return None

    def advice(self, key: Any) -> str:
        """A sentence that may help with an unknown key, or nothing."""
        if not isinstance(key, int if self._are_integers else str):
            return f" Its keys are {'integers' if self._are_integers else 'strings'}."
        return self._near_spellings(key) if isinstance(key, str) else ""

    def _from_bytes(self, key: Any) -> pa.Array:
        """pa.array imports pandas, which takes longer than opening a model."""
        buffers: list[Array]
        if self._are_integers:
            kind = pa.int64()
            buffers = [np.array([int(key)], np.int64)]
        else:
            text = np.frombuffer(key.encode(), np.uint8)
            kind = pa.large_string()
            buffers = [np.array([0, len(text)], np.int64), text]
        return pa.Array.from_buffers(kind, 1, [None, *map(pa.py_buffer, buffers)]).cast(self.array.type)

    def _near_spellings(self, key: str) -> str:
        wanted = key.lower().encode(errors="replace").decode()
        lengths = pc.utf8_length(self.array)
        alike = self.array.filter(pc.less_equal(pc.abs(pc.subtract(lengths, len(wanted))), 2))
        lowered = pc.utf8_lower(alike)
        pairs = list(dict.fromkeys(wanted[start : start + 2] for start in range(len(wanted) - 1)))
        matches = [pc.equal(lowered, wanted), pc.starts_with(lowered, wanted[:1]), pc.ends_with(lowered, wanted[-1:])]
        matches += [pc.match_substring(lowered, pair) for pair in pairs[:: len(pairs) // _LETTER_PAIRS + 1]]
        shared = np.sum([match.to_numpy(zero_copy_only=False) for match in matches], axis=0, dtype=np.int8)
        candidates = alike.take(np.argsort(-shared, kind="stable")[:_CANDIDATES]).to_pylist()
        other_case = [candidate for candidate in candidates if candidate.lower() == wanted]
        return did_you_mean(other_case[0] if other_case else key, other_case or candidates)


def _gathered(given: Any) -> Any:
    """One key or many, as a list or an array."""
    if isinstance(given, list | pa.Array) or (isinstance(given, np.ndarray) and given.ndim):
        return given
    if isinstance(given, pa.ChunkedArray):
        return given.combine_chunks()
    if hasattr(given, "columns"):  # its items would be the columns, or their names
        raise InputError("A table was given for a list of keys. Give its column of keys.")
    if isinstance(given, np.ndarray):
        return [given.item()]
    return list(given) if is_many(given) else [given]


def _as_list(keys: Any) -> list[Any]:
    if isinstance(keys, np.ndarray):
        return list(keys) if keys.dtype.kind == "f" else keys.tolist()  # a float's own width says if it lost digits
    return keys if isinstance(keys, list) else keys.to_pylist()  # type: ignore[no-any-return]


def _for_each(given: Any, queries: int, name: str) -> list[Any]:
    """The one list of keys that holds for all the queries, or that of each."""
    if given is None:
        return [None]
    if isinstance(given, Mapping) and any(map(is_many, given.values())) and name == "exclude":
        raise InputError("exclude is a list of keys, or a list of those in the order of the queries, not a dictionary.")
    keys = _gathered(given)
    first = next((key for start in range(len(keys)) for key in _as_list(keys[start : start + 1]) if key is not None), 0)
    if not is_many(first):
        return [keys]
    listed = _as_list(keys)
    if len(listed) != queries or not all(one is None or is_many(one) for one in listed):
        raise InputError(f"{name} must be one list of keys, or a list of keys for each of the {queries:,} queries.")
    return listed


@dataclass(frozen=True, repr=False)
class _Unknown:
    """An error's message, written only if it is shown: code that catches KeyError must not pay for a search."""

    key: Any
    keys: Keys

    def __str__(self) -> str:
        return f"{self.key!r} is not in the model.{self.keys.advice(self.key)}"

    def __repr__(self) -> str:
        return repr(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)
