"""`expire_after`: evicting the keys and documents that so many updates in a row have not seen.

The catalogue counts those updates for every key, with the option or without, so that it can be set at any time.
"""

from dataclasses import dataclass

import pyarrow as pa

from raysgns.driver.live_model import LiveModel
from raysgns.driver.run_state import RunState
from raysgns.errors import InputError
from raysgns.lifecycle.upkeep.live_features import LiveFeatures
from raysgns.protocol.actors import Catalogue
from raysgns.protocol.spaces import Space

# An update that leaves a model less than this share of its keys is taken for an accident.
_LEAST_KEPT_SHARE = 0.1
# A stream's mini-batch with less than this share of `batch_tokens` is its tail, and says nothing of which keys live.
_LEAST_BATCH_SHARE = 0.1


@dataclass
class Expiry:
    """A run is one update. A stream may never end, so there each mini-batch is one."""

    state: RunState
    model: LiveModel
    features: LiveFeatures

    @property
    def batch_ends_update(self) -> bool:
        """Otherwise a later mini-batch may yet see a key."""
        return self.state.run.from_stream or not self.state.settings.incremental

    def begin_batch(self, tokens: int) -> None:
        """For a batch that has tokens, before they are counted."""
        run = self.state.run
        is_tail = tokens < _LEAST_BATCH_SHARE * self.state.settings.batch_tokens
        begins_update = (run.from_stream and not is_tail) if run.position.has_read_tokens else run.is_update
        if begins_update:
            self.model.hosts.ask_catalogues(Catalogue.age)

    def expire_keys(self) -> None:
        if self.features.current and (after := self.state.settings.expire_after):
            # With its features alone, a key would be taken for a new one, and be recommended.
            self.features.expire(pa.concat_arrays(self.model.hosts.ask_parts(Catalogue.stale_keys, after)))
        self.state.expire_keys(self._expire("keys"))

    def expire_documents(self) -> None:
        if self.model.id_space == "documents":
            self.state.report.add(documents_expired=self._expire("documents"))

    def end_run(self) -> None:
        if self.state.position.has_read_tokens and not self.batch_ends_update:
            self.expire_keys()
            self.expire_documents()
        self.check_keys_left()
        # This is too much work for every mini-batch, and the number of buckets is bounded anyway.
        if self.state.position.has_expired_keys:
            self.features.drop_unused_pieces()
        if self.state.settings.expire_after:
            self.model.shrink("keys")
            if self.model.id_space:
                self.model.shrink(self.model.id_space)

    def check_keys_left(self) -> None:
        """For when no later batch of the run can bring keys back."""
        settings = self.state.settings
        before = self.state.run.keys_before
        if settings.overwrite or (keys := self.model.sizes().keys) >= _LEAST_KEPT_SHARE * before:
            return
        option = "max_vocab_size" if keys == settings.max_vocab_size else "expire_after"
        raise InputError(
            f"By {option}, this update would leave {keys:,} of the model's {before:,} keys, so it was not published. "
            f"Wait for more input, or raise {option}. If the loss is meant, set overwrite."
        )

    def _expire(self, space: Space) -> int:
        """Returns how many lost their rows."""
        if not (after := self.state.settings.expire_after):
            return 0
        return self.model.grow(space, self.model.hosts.ask_parts(Catalogue.expire, space, after)).freed
