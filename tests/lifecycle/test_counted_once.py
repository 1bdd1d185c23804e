"""A model's life, in random steps, against a plain account of which rows it has counted."""

import itertools
import shutil
import signal
import tempfile
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import raysgns
from raysgns import InputError, ModelError
from tests.support import Crash, counts, train, update, write_parquet

BATCH_ROWS = 4  # of three tokens each
OPTIONS = {"epochs": 1, "checkpoint_seconds": 0, "learning_rate": 0.01}
ENDINGS = st.sampled_from(["ends", "ends", "stops early", "is killed", "is signalled"])
HOW = {"ending": ENDINGS, "rounds": st.integers(1, 4)}
PICK, LENGTH = st.integers(0, 20), st.integers(1, 9)


def ending_after(ending, rounds):
    def on_round(progress):
        if ending == "is killed" and progress.round == rounds + 1:
            raise Crash
        if ending == "is signalled" and progress.round == rounds:
            signal.raise_signal(signal.SIGTERM)
        return ending == "stops early" and progress.round == rounds

    return on_round


class Life(RuleBasedStateMachine):
    """A state of the model is a dict. Every row has a key of its own, so one that is counted twice shows."""

    @initialize(suffix=st.sampled_from([".txt", ".parquet", ".csv"]), length=LENGTH)
    def begin(self, suffix, length):
        self.root, self.suffix, self.serials = Path(tempfile.mkdtemp()), suffix, itertools.count()
        self.logs, self.model = self.root / "logs", self.root / "model"
        self.logs.mkdir()
        self.files = {}  # name: rows
        self.finished = self.unfinished = None
        self.add(length)

    def teardown(self):
        shutil.rmtree(getattr(self, "root", ""), ignore_errors=True)

    def new_rows(self, length):
        return tuple(f"all row{next(self.serials)} end" for _ in range(length))

    def new_name(self):
        serial = next(self.serials)
        return f"{serial * 7 % 10}-{serial}{self.suffix}"  # so that new names fall among the old ones

    def pick(self, number):
        return sorted(self.files)[number % len(self.files)]

    def write(self, name, rows):
        self.files[name] = rows
        if self.suffix == ".parquet":
            write_parquet(self.logs / name, list(rows), row_group_size=3)
        else:
            (self.logs / name).write_text("text\n" * (self.suffix == ".csv") + "".join(f"{row}\n" for row in rows))

    @rule(length=LENGTH)
    def add(self, length):
        self.write(self.new_name(), self.new_rows(length))

    @rule()
    def add_empty(self):
        self.write(self.new_name(), ())

    @rule(number=PICK)
    def empty(self, number):
        self.write(self.pick(number), ())

    @rule(number=PICK, length=LENGTH)
    def rewrite(self, number, length):
        self.write(self.pick(number), self.new_rows(length))

    @rule(number=PICK, keeps=st.booleans())
    def copy_or_rename(self, number, keeps):
        old, new = self.pick(number), self.new_name()
        (shutil.copy if keeps else shutil.move)(self.logs / old, self.logs / new)
        self.files[new] = self.files[old] if keeps else self.files.pop(old)

    @precondition(lambda self: len(self.files) > 1)
    @rule(number=PICK)
    def rotate_away(self, number):
        (self.logs / (name := self.pick(number))).unlink()
        del self.files[name]

    def is_there(self, content):
        return content in self.files.values()

    def must_stay(self):
        """The unfinished state, if its rows cannot be read again."""
        state = self.unfinished
        if state and (state["streamed"] or not all(map(self.is_there, state["begun"]))):
            return state
        return state and state["earlier"]

    def base(self):
        state = self.unfinished
        return state if state and (state["todo"] is None or not self.finished) else self.must_stay() or self.finished

    def plan(self, base):
        """Where each trained content is now, and the (name, content, row) that are left to count."""
        places = dict(base["places"])
        for name, content in sorted(self.files.items()):
            if content in places and self.files.get(places[content]) != content:
                places[content] = name
        vacated = {name for content, name in base["places"].items() if places[content] != name}
        taken, todo = set(places.values()) - vacated, {}
        for name, content in sorted(self.files.items()):
            if places.get(content) == name or (content not in places and name not in taken):
                todo.setdefault(content, name)
        rows = [(name, content, row) for content, name in todo.items() for row in content if row not in base["rows"]]
        return places, rows

    def run(self, command, state, ending, rounds):
        """`state` is where the run starts, and has the rows that it is to count."""
        todo, is_over = state["todo"], True
        done = len(todo) if ending == "ends" else rounds * BATCH_ROWS
        if state["streamed"]:
            state["todo"] = None
        if len(todo) > done - BATCH_ROWS * (ending == "is signalled") and ending in ("is killed", "is signalled"):
            is_over = False
        with nullcontext() if is_over else pytest.raises((Crash, KeyboardInterrupt)):
            command(ending_after(ending, rounds + state["rounds"]))
        counted = todo[:done]
        state |= {
            "rows": state["rows"] | {row for _, _, row in counted},
            "places": {content: name for name, content, _ in counted if name} | state["places"],
            "begun": state["begun"] | {content for _, content, _ in counted},
            "todo": state["todo"] and todo[done:],
            "rounds": state["rounds"] + rounds,
        }
        self.finished, self.unfinished = (state | {"earlier": None}, None) if is_over else (self.finished, state)

    def start(self, base, stream, earlier):
        places, todo = self.plan(base)
        if stream:
            places, todo = base["places"], [(None, None, row) for row in stream]
        new = {"places": places, "todo": todo, "streamed": bool(stream), "begun": set(), "rounds": 0}
        return base | new | {"runs": base["runs"] + 1, "earlier": None if stream else earlier}

    @rule(stream=st.just(0) | LENGTH, overwrite=st.booleans(), **HOW)
    def train(self, stream, overwrite, ending, rounds):
        rows, finished, earlier = self.new_rows(stream), self.finished, self.must_stay()
        data, options = iter(rows) if stream else self.logs, {"incremental": True, "batch_tokens": 3 * BATCH_ROWS}

        def command(on_round):
            train(data, self.model, overwrite=overwrite, on_round=on_round, **options, **OPTIONS)

        state = self.start({"rows": set(), "places": {}, "removed": set(), "runs": 0}, rows, earlier)
        if not overwrite and (earlier or (finished and (finished["runs"] > 1 or finished["streamed"]))):
            with pytest.raises(ModelError, match="overwrite"):
                command(None)
        elif state["todo"]:
            self.run(command, state, ending, rounds)

    @precondition(lambda self: self.base())
    @rule(stream=st.just(0) | LENGTH, **HOW)
    def update(self, stream, ending, rounds):
        base, rows = self.base(), self.new_rows(stream)
        state = self.start(base, rows, None if base is self.finished else base | {"earlier": None})
        data = iter(rows) if stream else self.logs
        if state["todo"]:
            self.run(lambda on_round: update(self.model, data, on_round=on_round), state, ending, rounds)
        elif base is self.finished:
            runs = len(update(self.model, data).reports)  # files with no rows make a run, if only to be recorded
            self.unfinished = self.unfinished if runs == base["runs"] else None
            self.finished = base | {"places": state["places"], "runs": runs}
        else:
            self.run(lambda _: update(self.model, data), state, "ends", 0)

    @precondition(lambda self: self.unfinished)
    @rule(**HOW)
    def resume(self, ending, rounds):
        state = self.unfinished
        if state["todo"] is None:
            with pytest.raises(ModelError, match="with update"):
                raysgns.resume(self.model)
        elif not all(self.is_there(content) for _, content, _ in state["todo"]):
            with pytest.raises(InputError, match="by update"):
                raysgns.resume(self.model)
        else:
            self.run(lambda on_round: raysgns.resume(self.model, on_round=on_round), dict(state), ending, rounds)

    @precondition(lambda self: self.finished)
    @rule(number=PICK)
    def remove(self, number):
        def without(state):
            return state | {"removed": state["removed"] | {f"row{number}"}, "runs": state["runs"] + 1, "earlier": None}

        kept = self.base()
        raysgns.remove(self.model, [f"row{number}"])
        self.unfinished = None if kept is self.finished else without(kept) | {"todo": None, "streamed": True}
        self.finished = without(self.finished)

    @invariant()
    def counts_match(self):
        for state, checkpoint in ((self.finished, False), (self.unfinished, True)):
            if state:
                model = raysgns.load(self.model, checkpoint=checkpoint)
                expected = Counter(key for row in state["rows"] for key in row.split() if key not in state["removed"])
                assert (counts(model), model.finished) == (expected, not checkpoint)


TestLife = Life.TestCase
TestLife.settings = settings(max_examples=40, stateful_step_count=30)
