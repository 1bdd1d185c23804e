"""`expire_after`: evicting the keys and documents that so many updates in a row have not seen.

The catalogue counts those updates for every key, with the option or without, so that it can be set at any time.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raysgns.driver.live_model import LiveModel
from raysgns.driver.run_state import RunState
from raysgns.protocol.actors import Catalogue
from raysgns.protocol.client import Ref
from raysgns.protocol.spaces import Space


@dataclass
class Expiry:
    """A run is one update. A stream may never end, so there each mini-batch is one."""

    state: RunState
    model: LiveModel

    @property
    def batch_ends_update(self) -> bool:
        """Otherwise a later mini-batch may yet see a key."""
        return self.state.run.from_stream or not self.state.settings.incremental

    def begin_batch(self) -> None:
        """For a batch that has tokens, before they are counted."""
        run = self.state.run
        begins_update = run.from_stream if run.position.has_read_tokens else run.is_update
        if begins_update:
            self.model.hosts.ask_catalogues(Catalogue.age)

    def expire_keys(self) -> None:
        self.state.expire_keys(self._expire("keys"))

    def expire_documents(self) -> None:
        if self.model.id_space == "documents":
            self.state.report.add(documents_expired=self._expire("documents"))

    def end_run(self, features: Ref[pa.Table] | None) -> None:
        if self.state.position.has_read_tokens and not self.batch_ends_update:
            self.expire_keys()
            self.expire_documents()
        # This spells out every key, which is too much for a mini-batch. Buckets and features are bounded anyway.
        if self.state.position.has_expired_keys and self.model.id_space == "pieces":
            hosts = self.model.hosts
            used = np.unique(np.concatenate(hosts.ask_parts(Catalogue.used_pieces, features)))
            self.model.grow("pieces", hosts.ask_parts(Catalogue.keep_only, "pieces", pa.array(used)))

    def _expire(self, space: Space) -> int:
        """Returns how many lost their rows."""
        if not (after := self.state.settings.expire_after):
            return 0
        return self.model.grow(space, self.model.hosts.ask_parts(Catalogue.expire, space, after)).freed
