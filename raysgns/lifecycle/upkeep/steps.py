"""Which of expiry, alignment, drift and features has a part in each step of the training loop."""

import pyarrow as pa

from raysgns.data.features import with_key_type
from raysgns.driver.live_model import LiveModel
from raysgns.driver.run_state import RunState
from raysgns.driver.upkeep import Upkeep
from raysgns.lifecycle.features import warn_if_unused
from raysgns.lifecycle.opening import RunInputs
from raysgns.lifecycle.run_files import RunFiles
from raysgns.lifecycle.upkeep.alignment import Aligner
from raysgns.lifecycle.upkeep.drift import LANDMARKS, first_landmarks, measure_drift
from raysgns.lifecycle.upkeep.expiry import Expiry
from raysgns.protocol.actors import Reader
from raysgns.protocol.client import Ref
from raysgns.storage.features import Features


class ModelUpkeep(Upkeep):
    def __init__(self, inputs: RunInputs, state: RunState, model: LiveModel) -> None:
        self._state = state
        self._model = model
        self._files = RunFiles(state, inputs.rows.sources)
        self._features = Features.load(state.snapshot)
        self._shared_features: Ref[pa.Table] | None = None
        self._landmarks = first_landmarks(state, model, self._feature_lines)  # before new features move any key
        if inputs.facts is not None and not state.is_resumed:
            known = self._features or Features.none(model.key_type)
            self._features = known.taking(with_key_type(inputs.facts, model.key_type))
        self._expiry = Expiry(state, model)
        self._aligner = Aligner(state.settings, model) if state.settings.align_to else None

    @property
    def files(self) -> RunFiles:
        return self._files

    def shared_features(self) -> Ref[pa.Table] | None:
        if self._features and self._shared_features is None:
            self._shared_features = self._model.hosts.reader.ask(Reader.share, self._features.lines)
        return self._shared_features

    def before_counting(self) -> None:
        self._expiry.begin_batch()

    def before_keys_get_rows(self) -> None:
        if self._expiry.batch_ends_update:  # now, so that the new keys get these rows and their room
            self._expiry.expire_keys()

    def after_keys_get_rows(self) -> None:
        if self._aligner and not self._state.settings.incremental:
            self._aligner.check_shared()

    def after_documents_get_rows(self) -> None:
        if self._expiry.batch_ends_update:
            self._expiry.expire_documents()

    def finish(self) -> None:
        self._expiry.end_run(self.shared_features())
        if self._aligner:
            with self._state.timing("align"):
                self._state.report.alignment = self._aligner.align(self._feature_lines)
        if self._features:
            warn_if_unused(self._model, self._features)

    def tables_to_save(self, is_final: bool) -> dict[str, pa.Table]:
        tables = self._files.tables()
        if self._features:
            tables |= self._features.tables()
        if self._landmarks is not None:
            self._state.report.drift = measure_drift(self._model, self._landmarks, self._feature_lines)
            if not is_final:
                tables[LANDMARKS] = self._landmarks
        return tables

    @property
    def _feature_lines(self) -> pa.Table | None:
        return self._features.lines if self._features else None
