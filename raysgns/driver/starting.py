"""Filling the servers before the first batch: with nothing, with published vectors, or with a stored model."""

import logging
from collections.abc import Sequence

from raysgns.arrays import derive_seed
from raysgns.corpus.columns import INTEGER, STRING
from raysgns.corpus.source import Source, common_type
from raysgns.driver.ledger import Ledger
from raysgns.driver.live_model import LiveModel
from raysgns.locations import Location
from raysgns.model.published import read_published
from raysgns.protocol.actors import Catalogue, Server
from raysgns.protocol.runtime import Runtime
from raysgns.settings import Settings, has_documents

log = logging.getLogger("raysgns")

# AdaGrad's sum for a published vector. At its first value, the first few windows would overwrite the vector.
_PUBLISHED_EXPERIENCE = 5_000.0
_VOCABULARY_OPTIONS = ("min_count", "max_vocab_size", "ns_exponent", "unigram_table_size")


def start_model(runtime: Runtime, ledger: Ledger, sources: Sequence[Source]) -> LiveModel:
    """A new model takes the types of its keys and ids from `sources`."""
    settings = runtime.settings
    if ledger.snapshot is None:
        id_type = (common_type(sources, "id_type", None, "id") or INTEGER) if has_documents(settings) else None
        model = LiveModel(runtime, common_type(sources, "key_type", None, "key") or STRING, id_type)
        if settings.initial_vectors:
            _adopt(Location.of(settings.initial_vectors, settings.storage_options), model, ledger, settings)
            ledger.set_landmarks(model)
        return model
    model = LiveModel.load(runtime, ledger.snapshot, with_frozen=ledger.is_resumed and settings.freeze)
    if not ledger.is_resumed:
        before = ledger.snapshot.state().settled
        if any(before[name] != getattr(settings, name) for name in _VOCABULARY_OPTIONS):
            model.catalogue.ask(Catalogue.reconsider)
        if settings.decay < 1:
            model.catalogue.ask(Catalogue.decay, settings.decay, derive_seed(settings.seed, ledger.run_number))
            model.ask_servers(Server.decay, settings.decay)
        if settings.freeze:
            model.ask_servers(Server.freeze, settings.make_objective().tables)
        ledger.set_landmarks(model)
    return model


def _adopt(published: Location, model: LiveModel, ledger: Ledger, settings: Settings) -> None:
    repeats = 0
    for keys, vectors in read_published(published, model.key_type, settings.vector_size):
        changes, taken = model.catalogue.ask(Catalogue.adopt_keys, keys)
        model.apply(changes)
        model.ask_servers(Server.seed_words, changes.started, vectors[taken], _PUBLISHED_EXPERIENCE)
        ledger.add(keys_added=len(taken))
        repeats += len(keys) - len(taken)
    if repeats:
        log.warning("%s repeats %d of its keys. The first vector of each is used.", published, repeats)
    if settings.freeze:
        model.ask_servers(Server.freeze, ("words",))  # the file has no context rows, so those must train
