"""`expire_after`: evicting the keys and documents that so many updates in a row have not seen.

The catalogue counts those updates for every key, with the option or without, so that it can be set at any time.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raysgns.driver.ledger import Ledger
from raysgns.driver.live_model import LiveModel
from raysgns.options.settings import Settings
from raysgns.protocol.actors import Catalogue
from raysgns.protocol.client import Ref


@dataclass
class Expiry:
    """A run is one update. A stream may never end, so there each mini-batch is one."""

    settings: Settings
    model: LiveModel
    ledger: Ledger

    @property
    def batch_ends_update(self) -> bool:
        """Otherwise a later mini-batch may yet see a key."""
        return self.ledger.report.from_stream or not self.settings.incremental

    def begin_batch(self) -> None:
        """For a batch that has tokens, before they are counted."""
        report = self.ledger.report
        if report.from_stream if report.tokens_read else report.kind == "update":
            self.model.hosts.ask_catalogues(Catalogue.age)

    def expire_keys(self) -> None:
        if after := self.settings.expire_after:
            freed = self.model.grow(self.model.hosts.ask_parts(Catalogue.expire_keys, after)).freed
            self.ledger.add(keys_evicted=freed, keys_expired=freed)

    def expire_documents(self) -> None:
        if (after := self.settings.expire_after) and self.model.id_type is not None:
            growths = self.model.hosts.ask_parts(Catalogue.expire_documents, after)
            self.ledger.add(documents_expired=self.model.grow(growths, ("documents",)).freed)

    def end_run(self, features: Ref[pa.Table] | None) -> None:
        if self.ledger.report.tokens_read and not self.batch_ends_update:
            self.expire_keys()
            self.expire_documents()
        # This spells out every key, which is too much for a mini-batch. Buckets and features are bounded anyway.
        if self.ledger.report.keys_expired and self.settings.id_table == "pieces":
            used = np.unique(np.concatenate(self.model.hosts.ask_parts(Catalogue.used_pieces, features)))
            self.model.grow(self.model.hosts.ask_parts(Catalogue.keep_pieces, pa.array(used)), ("pieces",))
