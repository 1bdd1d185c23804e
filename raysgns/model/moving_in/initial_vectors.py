"""What a new model takes from `initial_vectors`: some of its options, and the rows that it can use."""

import logging
import math
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from raysgns.data.text.subwords import bags_of
from raysgns.errors import ConfigError, InputError
from raysgns.files.location import Location
from raysgns.model.moving_in.in_memory import NAME, InMemory
from raysgns.model.moving_in.loading import opened, table_of
from raysgns.model.moving_in.source import Outline, Published, Source
from raysgns.options.config import Config
from raysgns.options.declaration import traits_of

log = logging.getLogger("raysgns")

# A table of n-grams with no more numbers than this is kept whole, noise and all.
_SMALL_TABLE = 1 << 24


def with_their_options(config: Config, place: Location | InMemory) -> Config:
    """Fills in the vector size and the n-grams, and for context rows the objective. It reads only a file's start."""
    given = config.given()
    with opened(place, pa.large_string(), given.get("vector_size")) as source:
        outline = source.outline
    need = traits_of(Config.model_fields["max_n"]).needs
    can_have_subwords = need is not None and need.is_met(config) and given.get("max_n") != 0
    taken: dict[str, object] = {"vector_size": outline.vector_size, **(outline.ngrams if can_have_subwords else {})}
    if outline.objective and (can_have_subwords or not outline.ngrams):
        taken["objective"] = outline.objective
    config = Config(**taken | given)
    _check_fit(outline, config)
    if _takes_context(outline, config) and config.score_offset is None:
        # Their products tend to PMI less the log of their number of negatives, and a score to PMI less that of ours.
        config = config.replacing(score_offset=math.log(config.negative / outline.negative))
    if news := [f"{name}={value}" for name, value in taken.items() if name not in given]:
        log.info("Taking %s from initial_vectors.", ", ".join(news))
    return config


def rows_to_adopt(
    place: Location | InMemory, key_type: pa.DataType, config: Config, warn: Callable[[str], None] = log.warning
) -> Iterator[Published]:
    """`config` is what `with_their_options` gave."""
    for part in _usable_parts(place, key_type, config, warn):
        yield part._replace(keys=pa.concat_arrays([part.keys]))  # a slice would travel with all the keys behind it


def _usable_parts(
    place: Location | InMemory, key_type: pa.DataType, config: Config, warn: Callable[[str], None]
) -> Iterator[Published]:
    with opened(place, key_type, config.vector_size, warn) as source:
        _check_fit(source.outline, config)  # a resume may find another file
        if config.max_n or not source.outline.ngrams:
            takes_context = _takes_context(source.outline, config)
            yield from (
                part for part in _without_idle_pieces(source, config) if takes_context or part.kind != "context"
            )
            return
    # A model without subwords gets each word's whole vector, and a file has the n-grams only after all the words.
    with opened(place, pa.large_string(), warn=warn) as source:
        table = table_of(source, NAME)
    yield from InMemory.of(table)._replace(pieces=None).open(key_type, warn).parts


def _takes_context(outline: Outline, config: Config) -> bool:
    """Context rows mean something only to the model that trained them."""
    return outline.objective == config.objective and bool(config.max_n or not outline.ngrams)


def _check_fit(outline: Outline, config: Config) -> None:
    for name, theirs in {"vector_size": outline.vector_size, **(outline.ngrams if config.max_n else {})}.items():
        if getattr(config, name) != theirs:
            other_way = "" if name == "vector_size" else ", or set max_n to 0 for a model without subwords"
            raise InputError(
                f"initial_vectors has {name} {theirs}, and the options have {getattr(config, name)}. "
                f"Leave {name} out{other_way}."
            )
    if config.freeze and (config.features or (config.max_n and not outline.ngrams)):
        raise ConfigError("Frozen initial_vectors leave nothing for subwords or features to learn. Leave freeze out.")


def _without_idle_pieces(source: Source, config: Config) -> Iterator[Published]:
    """Zeros need no row. Nor does the noise that a bucket starts with, unless unknown words must keep their vectors.

    That noise is most of a small model's 2,000,000 buckets. It lies within 1 / vector_size, and no word has its bucket.
    """
    is_large = source.outline.ngrams and config.bucket * config.vector_size > _SMALL_TABLE
    in_words = np.zeros(config.bucket, bool) if is_large and not config.freeze else None
    for part in source.parts:
        if part.kind == "keys" and in_words is not None:
            in_words[bags_of(part.keys, config, None).ids] = True
        if part.kind != "pieces":
            yield part
            continue
        largest = np.abs(part.vectors).max(axis=1)
        is_used = largest > 0
        if in_words is not None:
            is_used &= in_words[part.keys.to_numpy()] | (largest > np.float32(1 / config.vector_size))
        if is_used.any():
            yield part.take(np.flatnonzero(is_used))
