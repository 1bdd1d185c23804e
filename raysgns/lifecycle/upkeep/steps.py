"""Which of decay, expiry, alignment, drift and features has a part in each step of the training loop."""

import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import derive_seed
from raysgns.driver.live_model import LiveModel
from raysgns.driver.run_state import RunState
from raysgns.driver.upkeep import Upkeep
from raysgns.lifecycle.features import warn_if_unused
from raysgns.lifecycle.opening import RunInputs
from raysgns.lifecycle.run_files import RunFiles
from raysgns.lifecycle.upkeep.alignment import Aligner
from raysgns.lifecycle.upkeep.drift import LANDMARKS, first_landmarks, measure_drift
from raysgns.lifecycle.upkeep.erasure import follow_removals
from raysgns.lifecycle.upkeep.expiry import Expiry
from raysgns.lifecycle.upkeep.live_features import LiveFeatures
from raysgns.protocol.actors import Catalogue, Server
from raysgns.protocol.client import Ref
from raysgns.storage.features import Features


class ModelUpkeep(Upkeep):
    def __init__(self, inputs: RunInputs, state: RunState, model: LiveModel) -> None:
        self._state = state
        self._model = model
        self._files = RunFiles(state, inputs.rows.sources)
        self._all_facts = inputs.features.all_facts
        self._features = LiveFeatures(model, Features.load(state.snapshot))
        self._landmarks = first_landmarks(state, model, self._features.lines)  # before new features move any key
        if inputs.features.facts is not None and not state.is_resumed:
            self._features.take(inputs.features.facts)
        # A model that starts afresh or comes from elsewhere has yet to follow what was removed in this folder.
        self._replaced = None if state.is_resumed else inputs.replaced
        self._expiry = Expiry(state, model, self._features)
        self._aligner = Aligner(state.settings, model) if state.settings.align_to else None

    @property
    def files(self) -> RunFiles:
        return self._files

    def shared_features(self) -> Ref[pa.Table] | None:
        return self._features.shared()

    def before_reading(self) -> None:
        if self._replaced:
            erased = follow_removals(self._replaced, self._state, self._model, self._features)
            if self._landmarks is not None:
                self._landmarks = self._landmarks.filter(pc.invert(pc.is_in(self._landmarks["key"], erased)))
            self._replaced = None

    def before_counting(self, tokens: int) -> None:
        state = self._state
        decay = state.settings.decay
        if decay < 1 and state.run.is_update and not state.position.has_read_tokens:
            hosts = self._model.hosts
            hosts.ask_catalogues(Catalogue.decay, decay, derive_seed(state.settings.seed, state.run_number))
            hosts.ask_servers(Server.decay, decay)
        self._expiry.begin_batch(tokens)

    def before_keys_get_rows(self) -> None:
        if self._expiry.batch_ends_update:  # now, so that the new keys get these rows and their room
            self._expiry.expire_keys()

    def after_keys_get_rows(self) -> None:
        if self._all_facts is not None:
            self._features.take_for_returned(self._all_facts)
        if not self._state.settings.incremental:  # so a run that must fail costs no training
            self._expiry.check_keys_left()
            if self._aligner:
                self._aligner.check_shared()

    def after_documents_get_rows(self) -> None:
        if self._expiry.batch_ends_update:
            self._expiry.expire_documents()

    def finish(self) -> None:
        self.before_reading()  # there may have been no batch
        self._expiry.end_run()
        if self._aligner:
            with self._state.timing("align"):
                self._state.report.alignment = self._aligner.align(self._features.lines)
        if self._features.current:
            warn_if_unused(self._model, self._features.current)

    def tables_to_save(self, is_final: bool) -> dict[str, pa.Table]:
        tables = self._files.tables() | self._features.tables()
        if self._landmarks is not None:
            self._state.report.drift = measure_drift(self._model, self._landmarks, self._features.lines)
            if not is_final:
                tables[LANDMARKS] = self._landmarks
        return tables
