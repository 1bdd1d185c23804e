"""Which lines of the table of features a run takes."""

import logging
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import other_than
from raysgns.data.features import check_values_repeat, facts_of_files, facts_of_frame, reading_options, with_key_type
from raysgns.driver.live_model import LiveModel
from raysgns.errors import ConfigError, InputError, ModelError
from raysgns.files.listing import list_files
from raysgns.files.location import Location
from raysgns.options.config import Config
from raysgns.protocol.actors import Catalogue
from raysgns.storage.features import Features
from raysgns.storage.history.history import History
from raysgns.storage.manifest import arrow_type
from raysgns.storage.snapshot import Snapshot

log = logging.getLogger("raysgns")

# What stands in the option for want of a path: a table that this run was given, and the model's own lines.
IN_MEMORY, AS_STORED = "<a table in memory>", "<the model's own>"


class News(NamedTuple):
    features: str | None  # the option, as a resume must read it
    facts: pa.Table | None = None  # of the lines to take, if there are any
    options: frozenset[str] = frozenset()  # the reading options that had a say
    all_facts: pa.Table | None = None  # from which a key that has expired gets its line again, if it returns


def read_news(base: Snapshot | None, config: Config, frame: Any, is_inherited: bool) -> News:
    """`frame` is the table, if it was given in memory."""
    if frame is not None:
        facts = facts_of_frame(frame, config)
        return News(IN_MEMORY, _to_take(facts, base, config), frozenset({"list_separator"}), facts)
    if config.features is None:
        return News(None)
    if config.features in (IN_MEMORY, AS_STORED):
        if base is None:
            raise ConfigError("These options come from a model whose features have no path. Give features again.")
        return News(AS_STORED)
    try:
        (files,) = list_files([config.features], config.storage_options, None).groups
    except InputError as error:
        if not is_inherited:
            raise
        log.warning("%s The model keeps the features that it has.", error)
        return News(AS_STORED)
    facts = facts_of_files(files, config, str(Location.of(config.features, config.storage_options)))
    return News(config.features, _to_take(facts, base, config), frozenset(reading_options(files, config)), facts)


def read_again(base: Snapshot | None, config: Config) -> News:
    """For a resume that has no checkpoint to take the lines from."""
    if config.features == IN_MEMORY:
        raise ModelError("The run's features were in memory, and it stopped before it saved them. Run it again.")
    return read_news(base, config, None, is_inherited=False)


def warn_if_unused(model: LiveModel, features: Features) -> None:
    """With keys that are strings, any column could pass for them."""
    keys = features.lines["key"].combine_chunks()
    if len(keys) and not any(len(part.keys) for part in model.hosts.ask_parts(Catalogue.lexicon, keys, 1)):
        log.warning(
            "No key of the features, such as %r, was trained. Their first column must hold the keys.", keys[0].as_py()
        )


def _to_take(facts: pa.Table, base: Snapshot | None, config: Config) -> pa.Table | None:
    if base is None:
        if not len(facts):
            raise InputError("The table of features has no rows.")
        check_values_repeat(facts, config)
        return facts
    key_type = arrow_type(base.version.key_type)
    facts = with_key_type(facts, key_type)

    def not_in(listing: str, keys: pa.Array) -> pa.Array:
        return other_than(keys, base.listing(listing, ["key"])["key"].combine_chunks())

    known = Features.load(base) or Features.none(key_type)
    changed = other_than(not_in("removed.parquet", known.changed_by(facts)), not_in("keys.parquet", known.expired))
    if len(changed) and not config.retry_rejected:
        changed = _without_rejected(changed, facts, base)
    taken = not_in("keys.parquet", changed) if config.freeze else changed
    if len(taken) < len(changed):
        log.warning(
            "The new features of %s key(s) are left out, since they would move frozen vectors. "
            "To take them, give the table to an update with freeze off.",
            f"{len(changed) - len(taken):,}",
        )
    if not len(taken):
        return None
    log.info("Taking new features for %s key(s).", f"{len(taken):,}")
    return facts.filter(pc.is_in(facts["key"], taken))


def _without_rejected(changed: pa.Array, facts: pa.Table, base: Snapshot) -> pa.Array:
    """The keys whose new lines no gate and no rollback has turned down."""
    history = History(base)
    rejected = [hashes for name in history.rejected_features if (hashes := history.lists.read(name)) is not None]
    if not rejected:
        return changed
    offered = Features.none(changed.type).taking(facts.filter(pc.is_in(facts["key"], changed)))
    kept = offered.lines["key"].filter(~np.isin(offered.line_hashes(), np.concatenate(rejected))).combine_chunks()
    if len(kept) < len(changed):
        log.warning(
            "The features of %s key(s) were rejected before, and are left out. To take them, set retry_rejected.",
            f"{len(changed) - len(kept):,}",
        )
    return kept
