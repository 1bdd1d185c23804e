"""What comes before the first batch: filling the servers, and settling the tokenizer."""

import logging
from collections.abc import Iterator, Sequence

import pyarrow as pa

from raysgns.data.columns import INTEGER, STRING
from raysgns.data.source import MemorySource, Source, common_type
from raysgns.data.text.sample import check_are_tokens, choose_tokenizer, draw_sample
from raysgns.data.text.tokenize import Tokenizer, read_definition
from raysgns.driver.live_model import LEADING_KEYS, LiveModel
from raysgns.driver.run_state import RunState
from raysgns.errors import ConfigError, InputError
from raysgns.files.location import Location
from raysgns.model.moving_in.in_memory import InMemory
from raysgns.model.moving_in.initial_vectors import rows_to_adopt
from raysgns.objectives import make_objective
from raysgns.options.config import Config
from raysgns.options.learning import Vocabulary
from raysgns.options.settings import Settings
from raysgns.protocol.actors import Catalogue, Reader, Server
from raysgns.protocol.client import Ref, gather
from raysgns.protocol.messages import PublishedShares
from raysgns.protocol.runtime import Runtime

log = logging.getLogger("raysgns")


def start_model(
    runtime: Runtime, state: RunState, sources: Sequence[Source], published: Location | InMemory | None
) -> LiveModel:
    """With nothing, with published vectors, or with a stored model. A new one takes its types from `sources`."""
    settings = runtime.settings
    if state.snapshot is None:
        model = LiveModel(runtime, *types_of(sources, settings))
        _check_key_type(settings, model.key_type)
        if published is not None:
            _adopt(published, model, state, settings)
        return model
    model = LiveModel.load(runtime, state.snapshot, with_frozen=state.is_resumed and settings.freeze)
    if not state.is_resumed:
        before = state.snapshot.state().settled
        if any(before[name] != getattr(settings, name) for name in Vocabulary.names()):
            model.hosts.ask_catalogues(Catalogue.reconsider)
        if settings.freeze:
            model.hosts.ask_servers(Server.freeze, make_objective(settings).tables)
    return model


def types_of(sources: Sequence[Source], config: Config) -> tuple[pa.DataType, pa.DataType | None]:
    """Those of a new model's keys, and of its documents' ids if it has documents."""
    id_type = (common_type(sources, "id_type", None, "id") or INTEGER) if config.has_documents else None
    return common_type(sources, "key_type", None, "key") or STRING, id_type


def settle_tokenizer(state: RunState, model: LiveModel, sources: Sequence[Source]) -> Tokenizer:
    """The one that was given, or the model's own, or else the one that a sample of `sources` calls for."""
    settings = state.settings
    if settings.tokenizer_file:
        _take_definition(Location.of(settings.tokenizer_file, settings.storage_options), state, model)
    elif state.tokenizer is None and not settings.group_by and not (state.is_resumed and state.run.files):
        is_elsewhere = settings.use_ray and not any(isinstance(source, MemorySource) for source in sources)
        sample = (model.hosts.reader.ask(Reader.sample, sources) if is_elsewhere else None) or draw_sample(sources)
        if not (state.snapshot or state.position.batch):
            check_are_tokens(sample.lists)
        name = choose_tokenizer(sample.texts)
        if name == "words" and state.run.is_update:
            raise InputError(
                "The model was trained on lists of tokens, and this input is raw prose. Give lists again, or if the "
                "model's keys are lower-cased words, set tokenizer to words."
            )
        if name:
            finding = "is raw prose" if name == "words" else "looks tokenised already"
            log.info("The text %s, so the tokenizer is %s. The model keeps it.", finding, name)
            state.settle_tokenizer(name)
    return Tokenizer(state.tokenizer, settings.word_boundaries, model.tokenizer_definition)


def _take_definition(location: Location, state: RunState, model: LiveModel) -> None:
    """A model has its own copy. The file is read again only if an update names another."""
    if state.snapshot is None or model.tokenizer_definition is None:
        model.tokenizer_definition = read_definition(location)
        return
    is_another = state.tokenizer != state.snapshot.state().settled["tokenizer"]
    if is_another and read_definition(location) != model.tokenizer_definition:
        raise ConfigError(f"An update cannot change tokenizer: {location} is not the model's. Leave it out.")


def _check_key_type(settings: Settings, key_type: pa.DataType) -> None:
    if settings.max_n and pa.types.is_integer(key_type):
        remedy = (
            "set max_n to 0, which leaves those of initial_vectors out" if settings.initial_vectors else "use features"
        )
        raise ConfigError(f"max_n needs keys that are strings: integers have no subwords. Cast them, or {remedy}.")
    if settings.phrases and pa.types.is_integer(key_type):
        raise ConfigError(
            "phrases joins words, and these keys are integers. Give them as strings, or leave phrases out."
        )


def _published_shares(
    published: Location | InMemory, model: LiveModel, settings: Settings
) -> Iterator[PublishedShares]:
    if isinstance(published, InMemory) or not published.is_shared:  # it may be on this machine alone
        for part in rows_to_adopt(published, model.key_type, settings):
            yield PublishedShares(part.kind, part.keys, [Ref(part)] * len(model.hosts.catalogues))
        return
    model.hosts.reader.ask(Reader.open_published, published, model.key_type)
    while True:
        shares, warnings = model.hosts.reader.ask(Reader.next_published)
        if shares is None:
            break
        yield shares
    for warning in warnings:
        log.warning("%s", warning)


def _adopt(published: Location | InMemory, model: LiveModel, state: RunState, settings: Settings) -> None:
    repeats = 0
    filled = {"words"}
    leading = pa.array([], model.key_type)
    for kind, keys, shares in _published_shares(published, model, settings):
        if kind == "pieces" and kind not in filled:  # hashes are even, so the first part tells how many will come
            model.make_room(kind, len(keys) * settings.bucket // (keys[-1].as_py() + 1))
        dealt = zip(model.hosts.catalogues, shares, strict=True)
        by_catalogue = gather(catalogue.submit(Catalogue.adopt, share) for catalogue, share in dealt)
        growths = [growth for parts in by_catalogue for growth in parts]
        if kind == "keys":
            taken = model.grow("keys", growths).started
            state.report.add(keys_added=taken)
            repeats += len(keys) - taken
            leading = pa.concat_arrays([leading, keys[: LEADING_KEYS - len(leading)]])
        else:
            model.grow("pieces" if kind == "pieces" else "keys", growths, only_in=kind)
            filled.add(kind)
    model.leading_keys = leading.unique()
    model.hosts.ask_catalogues(Catalogue.reconsider)
    if repeats:
        log.warning("initial_vectors repeats %d of its keys. The first vector of each is used.", repeats)
    if settings.freeze:  # context rows that it did not have must train
        model.hosts.ask_servers(Server.freeze, tuple(filled))
