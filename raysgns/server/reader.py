"""Reading, on the cluster, what has to be read in order: mini-batches of files, and published vectors."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from raysgns.data.inputs import Batch, stream_batches
from raysgns.data.source import Mark, Source
from raysgns.data.subsets.fingerprints import Piece, pieces_of
from raysgns.data.text.sample import Sample, draw_sample
from raysgns.errors import InputError
from raysgns.files.location import Location
from raysgns.model.moving_in.initial_vectors import rows_to_adopt
from raysgns.options.settings import Settings
from raysgns.protocol.actors import Reader
from raysgns.protocol.client import MakeRef, Payload, Ref
from raysgns.protocol.messages import Hand, PublishedShares, deal_hands
from raysgns.vocab.parts import deal_keys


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

    def fingerprint(self, sources: Sequence[Source], most_rows: int) -> list[Piece] | None:
        return pieces_of(sources, most_rows) if all(source.is_visible() for source in sources) else None

    def share(self, payload: Payload) -> Ref[Payload]:
        return self._make_ref(payload)

    def open_published(self, location: Location, key_type: pa.DataType) -> None:
        self._warnings: list[str] = []
        self._published = rows_to_adopt(location, key_type, self._settings, self._warnings.append)

    def next_published(self) -> tuple[PublishedShares | None, list[str]]:
        if (part := next(self._published, None)) is None:
            return None, self._warnings
        dealt = deal_keys(part.keys, self._settings.catalogue_parts, self._settings.parts_by_catalogue)
        return PublishedShares(part.kind, part.keys, [self._make_ref(part.take(places)) for places in dealt]), []
