"""The kinds of run that must survive a fault, and a driver that signals itself: python -m tests.scenarios."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq

from tests.support import QUICK, fingerprint, topic_table, train, update, write_parquet

OBJECTIVES = ("sgns", "cbow", "spherical", "next-item")
KINDS = ("train", "incremental", "update", "incremental update")


class Scenario:
    """One run that can be made again and again. `expected` is what it gives when nothing disturbs it."""

    def __init__(self, folder, corpus, objective, kind, **options):
        self._folder = folder
        self._corpus = corpus
        self._kind = kind
        self._runs = 0
        self._options = {"objective": objective, "num_workers": 3, "holdout": 0.05, "epochs": 1} | options
        if "incremental" in kind or kind == "stream":
            self._options |= {"incremental": True, "batch_tokens": 4_000}
        if "update" in kind:
            earlier = write_parquet(folder / "earlier.parquet", topic_table(200, seed=1, first_id=1_000))
            for_life = {name: options[name] for name in ("vector_size", "max_n") if name in options}
            self.base = train(earlier, folder / "base", objective=objective, **for_life)
            self._options["replay"] = 0.3
        undisturbed = self.run()
        self.expected = fingerprint(undisturbed)
        self.report = undisturbed.report

    def run(self, **options):
        self._runs += 1
        self.output = self._folder / f"run-{self._runs}"
        options = self._options | options
        if "update" in self._kind:
            shutil.copytree(self._folder / "base", self.output)
            return update(self.output, self._corpus, **options)
        if self._kind == "stream":
            texts = pq.read_table(self._corpus)["text"].to_pylist()
            return train((text.split() for text in texts), self.output, **options)
        return train(self._corpus, self.output, **options)

    def check(self, model):
        """Nothing may be counted twice, or not at all."""
        assert model.finished
        assert fingerprint(model) == self.expected
        varying = {"started", "options", "curve", "seconds", "bytes_moved"}
        varying |= {"workers_lost", "servers_lost", "blocks_reassigned", "round_seconds"}
        assert model.report.model_dump(exclude=varying) == self.report.model_dump(exclude=varying)
        assert [point.loss for point in model.report.curve] == [point.loss for point in self.report.curve]


def flags(**options):
    """The options of `tests.support.train`, for the command line."""
    options = {name: value for name, value in (QUICK | options).items() if name != "use_ray"}
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def run_signalled(signal_number, after_round, *arguments, **options):
    """Runs the program, whose whole process group gets the signal after that round."""
    return subprocess.run(
        [sys.executable, "-m", __name__, *map(str, (int(signal_number), after_round, *arguments))],
        capture_output=True,
        text=True,
        check=False,
        timeout=600,
        start_new_session=True,
        cwd=Path(__file__).parents[1],
        **options,
    )


def assert_stopped_cleanly(result, signal_number, rounds):
    assert result.returncode == 128 + signal_number, result.stderr
    assert "Traceback" not in result.stderr
    (line,) = [line for line in result.stderr.splitlines() if line.startswith("Stopped")]
    assert result.stderr.endswith(f"{line}\n")
    assert f"{rounds} round(s) saved" in line and "resume" in line


def _main(signal_number, after_round, *arguments):
    from raysgns.cli import main
    from raysgns.driver.progress import Observers

    notify = Observers.notify

    def notify_and_signal(self, progress, ends_epoch):
        if progress.round == int(after_round):
            os.killpg(0, signal.Signals(int(signal_number)))
        return notify(self, progress, ends_epoch)

    Observers.notify = notify_and_signal
    main(arguments)


if __name__ == "__main__":
    _main(*sys.argv[1:])
