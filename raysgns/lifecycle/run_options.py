"""Which options a run takes over from its model, and which cannot apply to it. None is ever ignored."""

import logging
import math
from collections.abc import Collection, Sequence
from typing import Any

from raysgns.credentials import public
from raysgns.data.columns import is_list
from raysgns.data.inputs import as_paths
from raysgns.data.source import Source
from raysgns.data.splits import read_whole
from raysgns.data.text.tokenize import read_definition
from raysgns.errors import ConfigError
from raysgns.files.location import Location
from raysgns.lifecycle.features import AS_STORED, IN_MEMORY
from raysgns.options.config import Config
from raysgns.options.declaration import Lifetime, traits_of
from raysgns.options.learning import NAMED_TOKENIZERS
from raysgns.options.reading import Reading
from raysgns.options.settings import with_defaults
from raysgns.storage.manifest import State

log = logging.getLogger("raysgns")

# Options that are each within their range can together ask for hours on a page of text, or for more than any memory.
_MOST_WINDOW_TIMES_NEGATIVE = 250_000
_MOST_THREADS_TIMES_SIZE = 1 << 20


def inherit(state: State, config: Config) -> Config:
    if config.initial_vectors:
        raise ConfigError("initial_vectors starts a new model: give it to train, not to update.")
    before = Config(**state.settled)  # with the defaults of options that are newer than the model
    for_life = sorted(Config.names(lambda option: option.lifetime is Lifetime.MODEL))
    # A model that has read only lists has no tokenizer yet. A file is told by its content, when the run starts.
    if before.tokenizer is None or (before.tokenizer_file and config.tokenizer_file):
        for_life.remove("tokenizer")
    for name in for_life:
        if config.given().get(name) not in (None, getattr(before, name)):
            raise ConfigError(
                f"An update cannot change {name}: the model has {getattr(before, name)!r}, "
                f"not {getattr(config, name)!r}."
            )
    fixed = {name: getattr(before, name) for name in for_life}
    config = Config(**state.options | {"initial_norm": state.settled["initial_norm"]} | config.given() | fixed)
    if config.has_documents and len(config.id_columns) != len(before.id_columns):
        keyed_by = {0: "position", 1: "a column"}.get(len(before.id_columns), "several columns")
        option = "id_column" if config.group_by == before.group_by else "a column of group_by"
        raise ConfigError(f"An update cannot add or drop {option}: the model's documents are keyed by {keyed_by}.")
    if config.has_pieces != before.has_pieces:
        raise ConfigError("An update cannot give features to a model that has none, or take them away. Train again.")
    return config


def stored(options: dict[str, Any], config: Config) -> dict[str, Any]:
    """Options as they may be written down: with absolute paths, and without credentials."""
    secrets = Config.names(lambda option: option.is_secret)
    kept = {name: value for name, value in options.items() if name not in secrets}
    for name in Config.names(lambda option: option.is_location):
        if kept.get(name) and kept[name] not in (IN_MEMORY, AS_STORED):
            kept[name] = str(Location.of(kept[name], config.storage_options))
    if kept.get("tokenizer") not in (None, *NAMED_TOKENIZERS):
        kept["tokenizer"] = str(Location.of(kept["tokenizer"], config.storage_options))
    if tests := kept.get("score_tests"):
        kept["score_tests"] = tests | {
            name: [str(Location.of(path, config.storage_options)) for path in paths]
            for name in ("pairs", "analogies", "labels", "sequences", "trained_on")
            if (paths := as_paths(tests.get(name)))
        }
    return dict(public(kept))


def asked_for(given: Config, config: Config, is_update: bool) -> set[str]:
    """The options that this call sets to something other than their defaults. Inherited ones were for earlier input."""
    plain = Config(objective=config.objective, negative=config.negative, tokenizer="whitespace")  # it suits any input
    plain = with_defaults(plain, is_update)
    return {name for name, value in given.given().items() if value not in (None, getattr(plain, name))}


def check_options(asked: Collection[str], config: Config, is_update: bool) -> None:
    if config.patience and not (config.holdout or config.validation):
        raise ConfigError("patience needs a held-out loss to watch. Set holdout or validation.")
    if config.max_loss_rise is not None and not (config.holdout or config.validation):
        raise ConfigError("max_loss_rise needs rows that are not trained on. Set validation or holdout.")
    if (config.score_tests or {}).get("sequences") is True and not config.holdout:
        raise ConfigError("score_tests can score the newest sequences only if some are held out. Set holdout.")
    if config.freeze and not (is_update or config.initial_vectors):
        raise ConfigError(
            "freeze keeps existing vectors, and a new model has none. Use it with update or initial_vectors."
        )
    if config.freeze and config.align_to:
        raise ConfigError("align_to would turn the vectors that freeze keeps. Leave align_to out, or turn freeze off.")
    if config.objective != "cbow":  # whose window is scored once, as a mean
        _check_product(config, "window", "negative", _MOST_WINDOW_TIMES_NEGATIVE)
    _check_product(config, "threads", "vector_size", _MOST_THREADS_TIMES_SIZE)
    if config.max_n and config.max_n < config.min_n:
        raise ConfigError(f"max_n must be 0, or at least min_n, which is {config.min_n}.")
    if config.group_by and config.incremental:
        raise ConfigError(
            "incremental trains rows as they come, and group_by must see them all first. "
            "Turn incremental off, and give each day's events to update."
        )
    if config.tokenizer_file and not is_update:  # now, before any row is taken from a stream
        read_definition(Location.of(config.tokenizer_file, config.storage_options))
    if "id_column" in asked and not config.has_documents:
        log.warning("id_column only keeps its column from being taken as the text. Document vectors need spherical.")
    for option in sorted(asked):
        need = traits_of(Config.model_fields[option]).needs
        if need and not need.is_met(config):
            raise ConfigError(f"{option} applies only to {need.description}. Choose that, or leave {option} out.")


def _check_product(config: Config, first: str, second: str, most: int) -> None:
    factors = [getattr(config, name) or 1 for name in (first, second)]
    if math.prod(factors) > most:
        raise ConfigError(
            f"{first} times {second} must be at most {most:,}, not {factors[0]:,} × {factors[1]:,}. Lower one of them."
        )


def check_reading(asked: Collection[str], sources: Sequence[Source]) -> None:
    """Inputs may differ in format, so it is enough that an option applies to one of them."""
    for option in (option for option in Reading.model_fields if option in asked):
        if sources and not any(option in source.options for source in sources):
            first = sources[0]
            advice = "Set input_format to the file's real format, or leave" if first.file else "Leave"
            raise ConfigError(
                f"{option} cannot apply to {first.name}, which is read without it. {advice} {option} out."
            )
    if "tokenizer" in asked:
        kinds = {(type(source), source.column, source.key_type): source for source in sources}.values()
        firsts = [piece for source in kinds if (piece := next(read_whole(source, 0), None))]
        if firsts and all(is_list(piece.chunk.texts.type) for piece in firsts):
            raise ConfigError(
                f"tokenizer cannot apply to {firsts[0].name}, whose rows are lists of tokens already. "
                "Give it texts, or leave tokenizer out."
            )
