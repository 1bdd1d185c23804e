"""Which rows are scored on their last item, and which are counted for the baselines."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from raysgns.errors import ConfigError, InputError
from raysgns.evaluation.figures import Scores
from raysgns.evaluation.sequences.baselines import Counts
from raysgns.evaluation.sequences.rankings import score_rankings
from raysgns.evaluation.sequences.reading import ItemLists, Reader, as_it_comes
from raysgns.model.version import ModelVersion
from raysgns.options.config import Config

log = logging.getLogger("raysgns")


@dataclass
class SequenceTest:
    """The fields are keywords of `evaluate`. `reading` holds those that are options of training too."""

    sequences: Any
    trained_on: Any
    split_time: Any
    only_held_out: bool
    reading: Config

    def score(self, model: ModelVersion, table: str, topn: int) -> Scores:
        candidates = model.table("candidates")
        counts = Counts(candidates.key_array, candidates.counts)
        reader = Reader(model)
        tested = self._read(model, reader, counts)
        if not any(len(rows.lengths) for rows in tested):
            late = "" if self.split_time is None else f" None ends at {self.split_time} or later."
            row = "held-out row" if self.only_held_out else "row"
            raise InputError(f"There is no {row} of sequences to score.{late}")
        counted = "the earlier events" if self.split_time is not None else "the rows that are not held out"
        if self.trained_on is not None or not counts.rows:
            counted = self._count_elsewhere(model, counts, tested)
        elif self.split_time is not None and candidates.counts.sum() > counts.events:
            log.warning(
                "The model has counted more events than there are before the split. If later ones are among them, "
                "its figures flatter it."
            )
        return (
            score_rankings(model, table, tested, counts, topn)
            | {"baselines_counted": {"from": counted, "rows": counts.rows}}
            | ({"events": dict(reader.tallies)} if reader.tallies else {})
        )

    def _config(self, model: ModelVersion, data: Any) -> Config:
        config = model.config.replacing(**self.reading.given(), id_column=None)
        return config if self.reading.group_by else as_it_comes(data, config, self.reading.column)

    def _read(self, model: ModelVersion, reader: Reader, counts: Counts) -> list[ItemLists]:
        """Returns the rows to score. The others are counted, unless `trained_on` stands in for them."""
        config = self._config(model, self.sequences)
        tested = []
        if not config.group_by and (self.reading.order_by or self.reading.session_gap):
            raise ConfigError("order_by and session_gap apply only to events. Set group_by, or leave them out.")
        pairs: Iterator[tuple[ItemLists, ItemLists]]
        if self.split_time is None:
            pairs = (
                (rows, rows.chosen(rows.is_held_out) if self.only_held_out else rows)
                for rows in reader.rows(self.sequences, config)
            )
        elif self.only_held_out or not (config.group_by and config.order_by):
            raise ConfigError("split_time needs events with group_by and order_by, and cannot go with only_held_out.")
        else:
            pairs = reader.around(self.sequences, config, self.split_time)
        for earlier, later in pairs:
            tested.append(later)
            if self.trained_on is None and (self.only_held_out or self.split_time is not None):
                counts.add(earlier)
        return tested

    def _count_elsewhere(self, model: ModelVersion, counts: Counts, tested: list[ItemLists]) -> str:
        """Returns what it has counted."""
        reader = Reader(model)
        if self.trained_on is None:
            access = model.config.replacing(storage_options=self.reading.storage_options)
            counted = "the model's files"
            earlier = reader.trained(access)
        elif isinstance(self.trained_on, list | tuple) and not self.trained_on:
            counted = ""
            earlier = iter(())
        else:
            counted = "trained_on"
            earlier = reader.rows(self.trained_on, self._config(model, self.trained_on))
        for rows in earlier:
            counts.add(rows)
        if counts.rows:
            return counted
        for rows in tested:
            counts.add(rows.without_last())
        return "the scored rows without their last items"
