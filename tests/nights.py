"""A folder that gains a file a day, and the model that is refreshed from it."""

import itertools
import json
from collections import Counter

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import raysgns
from raysgns.cli import program
from tests.scenarios import flags
from tests.support import QUICK, Crash, topic_table, write_parquet


class Nights:
    def __init__(self, folder):
        self.folder, self.logs, self.model, self._days = folder, folder / "logs", folder / "model", itertools.count()

    def add(self, content=None, rows=60):
        """By default a day of planted topics, with a key of its own: day0, day1 and so on."""
        day = next(self._days)
        if content is None:
            content = [*topic_table(rows, seed=day)["text"].to_pylist(), f"day{day} t0w0 day{day}"]
        return write_parquet(self.logs / f"{day:03}.parquet", content)

    def refresh(self, **options):
        return raysgns.refresh(self.model, self.logs, **QUICK | options)

    def live(self, days, **options):
        """Returns the model after each day."""
        return [self.add() and self.refresh(**options) for _ in range(days)]

    def kill(self, at_round, **options):
        """Rounds before that one are in a checkpoint."""

        def crash(progress):
            if progress.round == at_round:
                raise Crash

        with pytest.raises(Crash):
            self.refresh(on_round=crash, checkpoint_seconds=0, **options)

    def run(self, command, *arguments):
        return CliRunner().invoke(program, [command, *map(str, (self.model, *arguments))])

    def run_refresh(self, *arguments, **options):
        """Returns the exit status, the JSON and the messages."""
        result = self.run("refresh", self.logs, "--json", "--no-ray", *flags(**options), *arguments)
        return result.exit_code, json.loads(result.stdout), result.stderr

    def info(self):
        return json.loads(self.run("info", "--json").stdout)


def tokens_of(*paths):
    return Counter(key for path in paths for text in pq.read_table(path)["text"].to_pylist() for key in text.split())
