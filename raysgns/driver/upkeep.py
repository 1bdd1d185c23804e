"""What the loop leaves to whoever looks after the model from run to run. lifecycle/ implements it."""

from collections.abc import Callable, Sequence
from typing import Protocol

import pyarrow as pa

from raysgns.data.source import Mark, Span, Split
from raysgns.data.subsets.fingerprints import Piece
from raysgns.driver.live_model import LiveModel
from raysgns.driver.run_state import RunState
from raysgns.errors import InputError
from raysgns.protocol.client import Ref

# By (source, range_start): the position, among all the rows that a model has read, of row 0 there.
Origins = dict[tuple[int, int], int]


class NotReadyError(InputError):
    """A run's result is sound, but is not what was asked for. It is kept as a checkpoint."""


class FileRecord(Protocol):
    """Which files and spans the model has read, and so what can be replayed."""

    @property
    def replays(self) -> bool: ...

    @property
    def hashes_a_shard(self) -> int | None:
        """Of how many rows each is to send the hashes. None if the rows need no fingerprints."""

    def draw_replay(self, new_tokens: int, seed: int) -> tuple[list[Split], Origins]:
        """Earlier rows to train beside so many new tokens."""

    @property
    def must_compare(self) -> bool:
        """Whether the run's files may share rows, for all that is known yet."""

    def compare(self, pieces: Sequence[Piece]) -> None:
        """By the fingerprints of the whole input. If files share rows, it raises an error that starts the run again."""

    def note_reached(self, mark: Mark) -> None:
        """The run has counted its input up to `mark`."""

    def note_spans(self, spans: Sequence[tuple[Span, int]], origins: Origins, pieces: Sequence[Piece]) -> None:
        """The spans of a new batch, with their tokens, and their fingerprints. It comes after `note_reached`."""


class Upkeep(Protocol):
    """A new batch's steps come in this order. One with no tokens has only the first and `after_keys_get_rows`."""

    @property
    def files(self) -> FileRecord: ...

    def shared_features(self) -> Ref[pa.Table] | None:
        """The features of keys, where workers can fetch them. They may change as keys get their rows."""

    def before_reading(self) -> None:
        """Comes once the tokenizer and the phrases are settled, and before any worker has the phrases."""

    def before_counting(self, tokens: int) -> None: ...

    def before_keys_get_rows(self) -> None: ...

    def after_keys_get_rows(self) -> None: ...

    def after_documents_get_rows(self) -> None: ...

    def finish(self) -> None:
        """The last changes to a model that has been trained. It may raise NotReadyError."""

    def tables_to_save(self, is_final: bool) -> dict[str, pa.Table]:
        """By the name of their files."""


# Called once the servers hold the model, and again whenever the run goes back to a checkpoint.
OpenUpkeep = Callable[[RunState, LiveModel], Upkeep]
