"""What differs between two models."""

import logging
from typing import Any

import numpy as np

from raysgns.arrays import Array
from raysgns.errors import ModelError
from raysgns.evaluation.spaces import frequent_in_both, orthogonal_map, paired_cosines, places_among, unit
from raysgns.files.location import Location, PathLike, StorageOptions
from raysgns.model.model import Model
from raysgns.model.search.index import ExactIndex
from raysgns.model.vectors import KeyedVectors
from raysgns.storage.manifest import type_name

log = logging.getLogger("raysgns")

# These bound the time, the memory and the result, whatever the models' sizes.
_COMPARED_KEYS = 10_000
_QUERIES = 2_000
_NEIGHBOURS = 10
_LISTED = 100
# The vector of a key that was seen less often is mostly noise, and differs between any two runs.
_STEADY_COUNT = 100
# Two models share a space if their mean cosine is this much of what the best orthogonal map would make it.
_SAME_SPACE = 0.8

Compared = Model | KeyedVectors | PathLike


def compare(old: Compared, new: Compared, *, storage_options: StorageOptions = None) -> dict[str, Any]:
    """Keys gained and lost, cosines, shared neighbours and the frequent keys that moved most.

    It compares the word vectors of two models or of their folders, or any two tables, such as `model.dv`.
    The result is what `raysgns compare --json` prints.
    """
    before = _table(old, storage_options)
    after = _table(new, storage_options)
    if (was := type_name(before.key_array.type)) != (now := type_name(after.key_array.type)):
        raise ModelError(f"These models can share no key: the old one's keys are {was}, and the new one's {now}.")
    places = places_among(after.key_array, before.key_array)
    is_lost = np.ones(len(before), bool)
    is_lost[places[places >= 0]] = False
    gained = np.flatnonzero(places < 0)
    lost = np.flatnonzero(is_lost)
    chosen = frequent_in_both(places, _COMPARED_KEYS)
    result: dict[str, Any] = {
        "keys": {
            "old": len(before),
            "new": len(after),
            "shared": len(after) - len(gained),
            "gained": len(gained),
            "lost": len(lost),
            "compared": len(chosen),
        },
        "gained": after.key_array.take(gained[:_LISTED]).to_pylist(),
        "lost": before.key_array.take(lost[:_LISTED]).to_pylist(),
    }
    if not len(chosen):
        figures = dict.fromkeys(("cosine", "aligned_cosine", "shared_neighbours"))
        return result | figures | {"same_space": False, "moved_most": []}
    first = unit(before.stored.take(places[chosen]))
    second = unit(after.stored.take(chosen))
    counts = np.stack([before.counts[places[chosen]], after.counts[chosen]])
    return result | _movement(after.key_array.take(chosen).to_pylist(), counts, first, second)


def _table(given: Compared, storage_options: StorageOptions) -> KeyedVectors:
    if isinstance(given, KeyedVectors):
        return given
    if isinstance(given, Model):
        return given.wv
    folder = Location.of(given, storage_options)
    if not (model := Model(folder)).finished:
        log.warning("%s is unfinished: these are the vectors of its last checkpoint.", folder)
    return model.wv


def _movement(keys: list[Any], counts: Array, first: Array, second: Array) -> dict[str, Any]:
    """`counts` has a row for each model."""
    smaller, larger = sorted((first, second), key=lambda vectors: vectors.shape[1])
    aligned = paired_cosines(smaller @ orthogonal_map(smaller, larger), larger)
    plain = paired_cosines(first, second) if first.shape == second.shape else None
    same_space = plain is not None and bool(plain.mean() >= _SAME_SPACE * aligned.mean())
    order = np.argsort(plain if plain is not None and same_space else aligned, kind="stable")
    moved = order[_are_frequent(counts)[order]][:_LISTED]
    old_neighbours = _neighbours(first, moved)
    new_neighbours = _neighbours(second, moved)
    queries = np.linspace(0, len(keys) - 1, min(len(keys), _QUERIES)).round().astype(int)
    return {
        "cosine": None if plain is None else _spread(plain),
        "aligned_cosine": _spread(aligned),
        "shared_neighbours": float(_shared(_neighbours(first, queries), _neighbours(second, queries)).mean()),
        "same_space": same_space,
        "moved_most": [
            {
                "key": keys[place],
                "cosine": None if plain is None else float(plain[place]),
                "aligned_cosine": float(aligned[place]),
                "shared_neighbours": float(shared),
                "old_count": int(counts[0, place]),
                "new_count": int(counts[1, place]),
                "old_neighbours": [keys[other] for other in old],
                "new_neighbours": [keys[other] for other in new],
            }
            for place, old, new, shared in zip(
                moved, old_neighbours, new_neighbours, _shared(old_neighbours, new_neighbours), strict=True
            )
        ],
    }


def _are_frequent(counts: Array) -> Array:
    """Whether each key is so in both models. Published vectors may have no counts, and a small model only low ones."""
    known = counts[counts.any(axis=1)]
    least = known.min(axis=0) if len(known) else counts[0]
    return np.asarray(least >= min(_STEADY_COUNT, least.max() / 10))


def _spread(cosines: Array) -> dict[str, float]:
    lowest_tenth, median = np.percentile(cosines, [10, 50]).tolist()
    return {"mean": float(cosines.mean()), "median": median, "lowest_tenth": lowest_tenth}


def _neighbours(vectors: Array, queries: Array) -> Array:
    if not (count := min(_NEIGHBOURS, len(vectors) - 1)):
        return np.zeros((len(queries), 0), np.int64)
    return ExactIndex(vectors).neighbours(queries, count)


def _shared(before: Array, after: Array) -> Array:
    """The share of each query's neighbours in one table that are so in the other too. A lone row has lost none."""
    if not (count := before.shape[1]):
        return np.ones(len(before))
    return np.asarray((before[:, :, None] == after[:, None]).sum(axis=(1, 2)) / count)
