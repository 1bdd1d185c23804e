"""The features of a model's keys, while a run changes which keys it has."""

import pyarrow as pa
import pyarrow.compute as pc

from raysgns.data.features import with_key_type
from raysgns.driver.live_model import LiveModel
from raysgns.protocol.actors import Reader
from raysgns.protocol.client import Ref
from raysgns.storage.features import Features


class LiveFeatures:
    """For a model that has no features, every step does nothing."""

    def __init__(self, model: LiveModel, stored: Features | None) -> None:
        self._model = model
        self.current = stored
        self._shared: Ref[pa.Table] | None = None

    @property
    def lines(self) -> pa.Table | None:
        return self.current.lines if self.current else None

    def shared(self) -> Ref[pa.Table] | None:
        """The lines, where workers and catalogues can fetch them."""
        if self.current and self._shared is None:
            self._shared = self._model.hosts.reader.ask(Reader.share, self.current.lines)
        return self._shared

    def take(self, facts: pa.Table) -> None:
        key_type = self._model.key_type
        self._become((self.current or Features.none(key_type)).taking(with_key_type(facts, key_type)))

    def take_for_returned(self, facts: pa.Table) -> None:
        """Gives lines to the keys that had expired, and now have rows again."""
        if self.current and len(returned := self._model.having_rows(self.current.expired)):
            facts = with_key_type(facts, self._model.key_type)
            self.take(facts.filter(pc.is_in(facts["key"], returned)))

    def expire(self, keys: pa.Array) -> None:
        if self.current:
            self._become(self.current.expiring(keys))

    def erase(self, keys: pa.Array) -> None:
        if self.current:
            self._become(self.current.without(keys))

    def drop_unused_pieces(self) -> None:
        """Erases the subwords and feature values that no key has any more. It spells out every key."""
        if self._model.id_space == "pieces":
            self._model.keep_used_pieces(self.shared())
        if self.current:
            self.current = self.current.without_unused_names()

    def tables(self) -> dict[str, pa.Table]:
        return self.current.tables() if self.current else {}

    def _become(self, features: Features) -> None:
        if features is not self.current:
            self.current = features
            self._shared = None
