"""`align_to`: turning a finished model into the space of another."""

import math

import numpy as np
import pyarrow as pa

from raysgns.driver.live_model import LiveModel
from raysgns.driver.upkeep import NotReadyError
from raysgns.errors import ConfigError, InputError, ModelError
from raysgns.evaluation.spaces import frequent_in_both, orthogonal_map, paired_cosines, places_among
from raysgns.files.location import Location
from raysgns.model.version import ModelVersion
from raysgns.options.config import Config
from raysgns.protocol.actors import Catalogue, Server
from raysgns.protocol.messages import Lexicon
from raysgns.storage.figures import Alignment
from raysgns.storage.manifest import read_manifest, type_name
from raysgns.storage.snapshot import open_snapshot

# The map is fitted on so many keys, or on so many for each dimension if that is more.
_ANCHORS, _ANCHORS_A_DIMENSION = 5_000, 5
# They are chosen among this many times as many, which are the most frequent in the new model.
_CANDIDATES_AN_ANCHOR = 10


def check_target(config: Config, key_type: pa.DataType | None) -> Location:
    """Reads only the manifest. `key_type` is the run's, where that is known."""
    assert config.align_to
    folder = Location.of(config.align_to, config.storage_options)
    try:
        version = read_manifest(folder).model
    except ModelError as error:
        raise ModelError(f"align_to needs a stored model. {error}") from None
    if version is None:
        raise ModelError(f"align_to needs a finished model, and the run at {folder} has not finished one.")
    if version.vector_size != config.vector_size:
        raise ConfigError(
            f"align_to needs the same vector_size: {folder} has {version.vector_size}, and this run "
            f"{config.vector_size}. Train with vector_size {version.vector_size}, or leave align_to out."
        )
    if key_type is not None and version.key_type != type_name(key_type):
        raise ConfigError(
            f"align_to needs keys of the same type: those of {folder} are {version.key_type}, and this run's "
            f"{type_name(key_type)}. Cast the input's keys, or leave align_to out."
        )
    return folder


class Aligner:
    """It opens the other model at once, so that nothing which happens to that folder can cost the run its work."""

    def __init__(self, config: Config, model: LiveModel) -> None:
        self._model, self._size = model, config.vector_size
        self._folder = check_target(config, model.key_type)
        self._target = ModelVersion(open_snapshot(self._folder)[1]).table("words")

    def check_shared(self) -> None:
        """For when the run's keys are all known, and none has been trained."""
        if (keys := self._model.sizes().keys) and (shortage := self._shortage(len(self._anchors()), keys)):
            raise InputError(f"{shortage} Check that both have the same tokenizer, or leave align_to out.")

    def align(self, features: pa.Table | None) -> Alignment:
        model, anchors = self._model, self._anchors()
        if shortage := self._shortage(len(anchors), model.sizes().keys):
            raise NotReadyError(
                f"{shortage} Its work is kept, and is not published. To go on, run update with more input and "
                "align_to. Without align_to, update publishes it in a space of its own."
            )
        keys, own = model.word_vectors(anchors, len(anchors), features)
        wanted = self._target.stored.take(places_among(keys, self._target.key_array))
        matrix = orthogonal_map(own, wanted)
        model.hosts.ask_servers(Server.turn, matrix)
        cosines = paired_cosines(own @ matrix, wanted)
        return Alignment(
            keys=len(keys),
            mean_cosine=cosines.mean(),
            lowest_tenth=np.percentile(cosines, 10),
            mean_cosine_before=paired_cosines(own, wanted).mean(),
        )

    def _anchors(self) -> pa.Array:
        """A key that is rare in either model has a vector that says little of its space."""
        known = self._target.key_array.cast(self._model.key_type)
        count = max(_ANCHORS, _ANCHORS_A_DIMENSION * self._size)
        limit = _CANDIDATES_AN_ANCHOR * count
        shared = Lexicon.merged(self._model.hosts.ask_parts(Catalogue.lexicon, known, limit), limit).keys
        return shared.take(frequent_in_both(places_among(shared, known), count))

    def _shortage(self, shared: int, keys: int) -> str:
        """Fewer keys than dimensions leave the map open, which is harmless only if they are most of the model."""
        if shared >= (needed := max(min(self._size, math.ceil(keys / 2)), 1)):
            return ""
        return f"align_to needs at least {needed:,} shared keys, and this model shares {shared:,} with {self._folder}."
