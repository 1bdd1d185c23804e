"""Finding a key's place in a table, and what to say when it has none."""

import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array, empty
from raysgns.errors import InputError, UnknownKeyError, did_you_mean

Key = str | int
Neighbours = list[tuple[Key, float]]

# Building the dictionary costs about as much as this many scans of the keys.
_SCANS_BEFORE_DICTIONARY = 50
# Arrow hashes the whole table in each call, which costs about as much as this many.
_SCANS_A_HASHING = 10
_LONG_LIST = 2_000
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
        self._last_long_list: tuple[list[Any], Array] = [], empty(np.int64)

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
        if len(keys) >= len(self.array) or self._scans_left > 0:
            self._scans_left -= _SCANS_A_HASHING
            return np.array(pc.index_in(keys, self.array).fill_null(-1), np.int64)
        encoded = keys.dictionary_encode()
        found = map(self.places.get, encoded.dictionary.to_pylist(), itertools.repeat(-1))
        return np.asarray(np.fromiter(found, np.int64)[encoded.indices.to_numpy()])

    def places_of(self, keys: list[Any]) -> Array:
        """The place of each key, as `converted` and `seek` take it, or -1.

        A service gives the same long list, of what is in stock, with every call. So the last such is remembered.
        """
        last_keys, last_places = self._last_long_list
        with suppress(TypeError, ValueError):  # an array among them is neither equal nor unequal
            if keys == last_keys:
                return last_places
        places = self._looked_up(keys)
        if len(keys) >= _LONG_LIST:
            self._last_long_list = list(keys), places
        return places

    def _looked_up(self, keys: list[Any]) -> Array:
        if set(map(type, keys)) - {int if self._are_integers else str}:
            if any(map(is_many, keys)):
                raise InputError(
                    "A list of keys holds another list. Give one flat list, or one for each of several queries."
                )
            return self._sought(map(self.converted, keys))
        if len(keys) <= self._scans_left:
            return self._sought(keys)
        places = np.fromiter(map(self.places.get, keys, itertools.repeat(-1)), np.int64, len(keys))
        if self._normalise is not None and len(others := np.flatnonzero(places < 0)):
            places[others] = self._sought(keys[other] for other in others)
        return places

    def _sought(self, keys: Iterable[Any]) -> Array:
        return np.array([-1 if place is None else place for place in map(self.seek, keys)], np.int64)

    def known_places(self, given: Any) -> Array:
        """The places of one key or many, in their order. Keys that the table lacks are skipped."""
        keys = _as_list(given)
        places = self.places_of(keys)
        known = places[places >= 0]
        # No such key can ever be known, so this is a mistake and not a new item.
        if keys and not len(known) and self._is_of_wrong_type(keys[0]):
            log.warning("Skipped keys of the wrong type: %s", self.unknown(keys[0]))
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
        if keys is None or not (keys := _as_list(keys)):
            return empty(np.int64)
        places = self.places_of(keys)
        for other in np.flatnonzero(places < 0):
            if self._is_of_wrong_type(keys[other]):
                raise InputError(f"exclude has a key of the wrong type: {self.unknown(keys[other])}")
        return np.asarray(places[places >= 0])

    def _is_of_wrong_type(self, key: Any) -> bool:
        key = self.converted(key)
        is_missing = key is None or (isinstance(key, float | np.floating) and np.isnan(key))
        return not is_missing and not isinstance(key, int | np.integer if self._are_integers else str)

    def _ascending(self, places: Array) -> Array:
        """Without repeats. Marking them costs a pass over the table, and is quicker than sorting many."""
        if len(places) < _LONG_LIST:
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


def _as_list(given: Any) -> list[Any]:
    """Of one key or many."""
    if hasattr(given, "columns"):  # its items would be the columns, or their names
        raise InputError("A table was given for a list of keys. Give its column of keys.")
    if isinstance(given, pa.Array | pa.ChunkedArray):
        given = given.to_pylist()
    # Only a float's own width tells whether it has lost digits.
    elif isinstance(given, np.ndarray) and (given.dtype.kind != "f" or not given.ndim):
        given = given.tolist()
    return given if isinstance(given, list) else list(given) if is_many(given) else [given]


def _for_each(given: Any, queries: int, name: str) -> list[Any]:
    """The one list of keys that holds for all the queries, or that of each."""
    if given is None:
        return [None]
    if isinstance(given, Mapping) and any(map(is_many, given.values())) and name == "exclude":
        raise InputError("exclude is a list of keys, or a list of those in the order of the queries, not a dictionary.")
    listed = _as_list(given)
    if not is_many(next((one for one in listed if one is not None), None)):
        return [listed]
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
