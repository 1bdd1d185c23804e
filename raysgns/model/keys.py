"""Finding a key's place in a table, and what to say when it has none."""

import itertools
import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.errors import InputError, UnknownKeyError, did_you_mean

Key = str | int
Neighbours = list[tuple[Key, float]]

# Building the dictionary costs about as much as this many scans of the keys.
_SCANS_BEFORE_DICTIONARY = 50
# difflib takes microseconds a key, so it sees only the keys that share most letter pairs with the unknown one.
_CANDIDATES = 300
_LETTER_PAIRS = 12
_WHOLE_NUMBER = re.compile(r"\s*(-?[0-9]{1,19})(\.0*)?\s*")

log = logging.getLogger("raysgns")


def is_many(items: Any) -> bool:
    return not isinstance(items, str | int | bytes) and isinstance(items, Iterable)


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

    def known_places(self, given: Any) -> list[int]:
        """The places of one key or many, in their order. Keys that the table lacks are skipped."""
        if isinstance(given, pa.Array | pa.ChunkedArray):
            given = given.to_pylist()
        listed = list(given) if is_many(given) else [given]
        if any(map(is_many, listed)):
            raise InputError(
                "A list of keys holds another list. Give one flat list, or one for each of several queries."
            )
        places = [place for place in map(self.seek, map(self.converted, listed)) if place is not None]
        # No such key can ever be known, so this is a mistake and not a new item.
        if not places and listed and listed[0] is not None and self.as_array(self.converted(listed[0])) is None:
            log.warning("Skipped keys of the wrong type: %s", self.unknown(listed[0]))
        return places

    def allowed_places(self, allow: Any, exclude: Any, queries: int) -> Iterable[Array | None]:
        """For each query, the places that `allow` and `exclude` leave, ascending. None stands for all.

        Either may be one list of keys for all the queries, or a list for each.
        """
        allowed = self._for_each(allow, queries, "allow")
        excluded = self._for_each(exclude, queries, "exclude")
        if len(allowed) == len(excluded) == 1:
            return itertools.repeat(self._left_by(allowed[0], excluded[0]), queries)
        return itertools.islice(map(self._left_by, itertools.cycle(allowed), itertools.cycle(excluded)), queries)

    def _for_each(self, given: Any, queries: int, name: str) -> list[list[int] | None]:
        if given is None:
            return [None]
        listed = given.to_pylist() if hasattr(given, "to_pylist") else list(given) if is_many(given) else [given]
        if not any(map(is_many, listed)):
            return [self.known_places(listed)]
        if len(listed) != queries or not all(one is None or is_many(one) for one in listed):
            raise InputError(f"{name} must be one list of keys, or a list of keys for each of the {queries:,} queries.")
        return [None if one is None else self.known_places(one) for one in listed]

    def _left_by(self, allowed: list[int] | None, excluded: list[int] | None) -> Array | None:
        if allowed is not None:
            return np.setdiff1d(np.array(allowed, np.int64), np.array(excluded or [], np.int64))
        return np.delete(np.arange(len(self.array)), excluded) if excluded else None

    def with_scores(self, places: list[int], scores: Array) -> Neighbours:
        """The keys at some places. `scores` has one for every place."""
        return [(self.at(place), scores.item(place)) for place in places]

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
