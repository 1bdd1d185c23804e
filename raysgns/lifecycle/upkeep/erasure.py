"""Taking keys out of a model in memory, with all that could give their vectors back."""

import logging
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import other_than
from raysgns.data.columns import STRING
from raysgns.data.text.analyzer import Analyzer
from raysgns.data.text.tokenize import Tokenizer
from raysgns.driver.live_model import LiveModel
from raysgns.driver.run_state import RunState
from raysgns.lifecycle.upkeep.live_features import LiveFeatures
from raysgns.model.removed import RemovedKeys, removed_documents, removed_keys
from raysgns.model.spelling import Speller
from raysgns.protocol.actors import Catalogue
from raysgns.storage.snapshot import Snapshot

log = logging.getLogger("raysgns")


class Erased(NamedTuple):
    keys: pa.Array  # that had vectors, phrases among them
    phrases: pa.Table | None  # those that are left


def erase_keys(model: LiveModel, features: LiveFeatures, phrases: pa.Table | None, keys: pa.Array) -> Erased:
    """The keys stay out until they are restored. Phrases that hold one are no longer joined."""
    of_phrases = keys[:0]
    if phrases:
        joined = _keys_of(phrases)
        removed = RemovedKeys(keys, has_phrases=True)
        are_spoilt = np.array([removed.is_within(key) for key in joined.to_pylist()])
        of_phrases = other_than(joined.filter(are_spoilt).unique(), keys)
        phrases = phrases.filter(~are_spoilt)
    every_key = pa.concat_arrays([keys, of_phrases])
    had_vectors = model.having_rows(every_key)
    model.grow("keys", model.hosts.ask_parts(Catalogue.remove, "keys", every_key))
    model.hosts.ask_parts(Catalogue.restore, "keys", of_phrases)  # so that no list spells them out
    features.erase(every_key)
    features.drop_unused_pieces()
    return Erased(had_vectors, phrases)


def erase_documents(model: LiveModel, ids: pa.Array) -> int:
    """Returns how many had vectors."""
    return model.grow("documents", model.hosts.ask_parts(Catalogue.remove, "documents", ids)).freed


def follow_removals(replaced: Snapshot, state: RunState, model: LiveModel, features: LiveFeatures) -> pa.Array:
    """Keeps out of a run's model whatever was removed from the one that it will replace. Returns the keys it erased."""
    if model.id_type is not None and (ids := in_type(removed_documents(replaced).to_pylist(), model.id_type)):
        erase_documents(model, pa.array(ids, model.id_type).unique())
    keys = in_type(removed_keys(replaced).to_pylist(), model.key_type)
    if not keys:
        return pa.array([], model.key_type)
    log.info("Leaving out the %s key(s) that were removed from the model in this folder.", f"{len(keys):,}")
    tokenizer = Tokenizer(state.run.settled["tokenizer"], state.settings.word_boundaries, model.tokenizer_definition)
    if not tokenizer.splits_at_spaces:  # it may spell them otherwise than the earlier model's did
        speller = Speller(Analyzer(tokenizer, model.key_type, state.phrases), pa.array([], model.key_type))
        keys += [speller.normalise(key) for key in keys]
    erased = erase_keys(model, features, state.phrases, pa.array(keys, model.key_type).unique())
    state.keep_phrases(erased.phrases)
    return erased.keys


def in_type(keys: Iterable[Any], key_type: pa.DataType) -> list[Any]:
    """Those keys of one model that another could have, as it would have them."""
    if pa.types.is_integer(key_type):
        return [int(key) for key in keys if re.fullmatch(r"-?[0-9]{1,19}", str(key)) and -(2**63) <= int(key) < 2**63]
    return [str(key) for key in keys]


def _keys_of(phrases: pa.Table) -> pa.Array:
    parts = (phrases[name].cast(STRING).combine_chunks() for name in ("first", "second"))
    return pc.binary_join_element_wise(*parts, pa.scalar("_", STRING))
