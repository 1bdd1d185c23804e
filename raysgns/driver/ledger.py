"""The driver's part of a run's state, and the checkpoints that make all of it safe."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.driver.live_model import Servers
from raysgns.storage.history import History
from raysgns.storage.manifest import Checkpoint, State
from raysgns.storage.report import Drift
from raysgns.storage.snapshot import Snapshot
from raysgns.storage.writer import Store

log = logging.getLogger("raysgns")

FILES, SPANS, LANDMARKS = "files.parquet", "spans.parquet", "landmarks.parquet"
_LANDMARK_KEYS = 10_000


def read_history(snapshot: Snapshot | None) -> History:
    return History(snapshot.table(FILES), snapshot.table(SPANS)) if snapshot else History()


class Ledger:
    """Starts from a checkpoint of this run, or else from the model that the run updates, or from nothing."""

    def __init__(self, store: Store, base: Snapshot | None) -> None:
        assert store.manifest.checkpoint is not None
        checkpoint = store.manifest.checkpoint.model_copy(deep=True)
        self._store, self.run = store, checkpoint.run
        self.report, self.position = self.run.report, self.run.position
        self.is_resumed = checkpoint.version is not None
        self.snapshot = Snapshot(store.folder, checkpoint.version) if checkpoint.version else base
        self.state = self.snapshot.state() if self.snapshot else State()
        self.history = read_history(self.snapshot)
        self._landmarks: pa.Table | None = None  # frequent keys' vectors as they were before the run
        if self.snapshot and self.is_resumed:
            self.state.reports.pop()
            self._landmarks = self.snapshot.table(LANDMARKS) if LANDMARKS in self.snapshot.version.files else None
        self.run_number = len(self.state.reports)
        self.state.reports.append(self.report)
        self.state.options, self.state.settled = self.run.given, self.run.settled
        self._saved_position = self.position.model_copy()

    @property
    def has_unsaved_work(self) -> bool:
        return self.position != self._saved_position

    def add(self, tallies: Mapping[str, float]) -> None:
        for name, count in tallies.items():
            setattr(self.report, name, getattr(self.report, name) + count)

    def add_seconds(self, phase: str, seconds: float) -> None:
        self.report.seconds[phase] = self.report.seconds.get(phase, 0) + seconds

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.add_seconds(phase, time.perf_counter() - started)

    def set_landmarks(self, servers: Servers) -> None:
        keys, vectors = servers.word_vectors(None, _LANDMARK_KEYS)
        self._landmarks = pa.table(
            {"key": keys, "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])}
        )

    def save(self, servers: Servers, is_final: bool) -> None:
        started = time.perf_counter()
        for name, size in servers.ask("sizes").items():
            setattr(self.report, name, size)
        tables = dict(zip((FILES, SPANS), self.history.tables(), strict=True))
        if self._landmarks is not None:
            self.report.drift = self._drift(servers, self._landmarks)
            tables |= {} if is_final else {LANDMARKS: self._landmarks}

        def state() -> State:
            self.add_seconds("save", time.perf_counter() - started)
            return self.state

        version = servers.save(self._store, state, tables, is_final)
        if is_final:
            self._store.commit(version, None)
        else:
            self._store.commit(self._store.manifest.model, Checkpoint(run=self.run, version=version))
            log.debug("Wrote a checkpoint after round %d.", self.report.rounds)
        self._saved_position = self.position.model_copy()

    @staticmethod
    def _drift(servers: Servers, landmarks: pa.Table) -> Drift | None:
        keys, now = servers.word_vectors(landmarks["key"].combine_chunks(), _LANDMARK_KEYS)
        if not len(keys):
            return None
        before = (
            landmarks["vector"]
            .take(pc.index_in(keys, landmarks["key"]))
            .combine_chunks()
            .flatten()
            .to_numpy()
            .reshape(now.shape)
        )
        norms = np.linalg.norm(now, axis=1) * np.linalg.norm(before, axis=1)
        cosines = (now * before).sum(axis=1) / np.maximum(norms, 1e-30)
        return Drift(keys=len(keys), mean_cosine=float(cosines.mean()), lowest_tenth=float(np.percentile(cosines, 10)))
