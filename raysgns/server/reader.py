"""Reading, on the cluster, what has to be read in order: mini-batches of files, and published vectors."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from raysgns.data.inputs import Batch, Mark, stream_batches
from raysgns.data.source import Source
from raysgns.data.text.sample import Sample, draw_sample
from raysgns.errors import InputError
from raysgns.files.location import Location
from raysgns.model.formats.published import read_published
from raysgns.options.settings import Settings
from raysgns.protocol.actors import Reader
from raysgns.protocol.client import MakeRef, Payload, Ref
from raysgns.protocol.messages import Hand, Published, deal_hands
from raysgns.vocab.parts import deal_keys, pick


class InputReader(Reader):
    def __init__(self, settings: Settings, make_ref: MakeRef = Ref) -> None:
        self._settings, self._make_ref = settings, make_ref

    def open_stream(self, sources: Sequence[Source], start: int, mark: Mark) -> bool:
        self._batches = stream_batches(sources, self._settings.batch_tokens, start, mark)
        return all(source.is_visible() for source in sources)

    def advance(self) -> Batch | None:
        self._batch = next(self._batches, None)
        return self._batch and replace(self._batch, sources=None)

    def deal(self, seed: int) -> list[Hand]:
        assert self._batch and self._batch.sources is not None
        return deal_hands(self._batch.sources, self._settings.num_workers, seed, self._make_ref)

    def sample(self, sources: Sequence[Source]) -> Sample | None:
        with suppress(InputError):
            return draw_sample(sources)
        return None

    def share(self, payload: Payload) -> Ref[Payload]:
        return self._make_ref(payload)

    def open_published(self, location: Location, key_type: pa.DataType) -> None:
        self._warnings: list[str] = []
        self._published = read_published(location, key_type, self._settings.vector_size, self._warnings.append)

    def next_published(self) -> tuple[int, list[Ref[Published]], list[str]]:
        if (piece := next(self._published, None)) is None:
            return 0, [], self._warnings
        keys, vectors = piece
        dealt = deal_keys(keys, self._settings.catalogue_parts, self._settings.parts_by_catalogue)
        return len(keys), [self._make_ref(Published(pick(keys, at), vectors[at])) for at in dealt], []
