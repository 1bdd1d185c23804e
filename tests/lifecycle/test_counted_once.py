"""A model's life, in random steps, against a plain account of which rows it has counted."""

import gzip
import itertools
import shutil
import signal
import tempfile
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import raysgns
from raysgns import InputError, ModelError
from tests.support import Crash, counts, train, update, write_parquet

BATCH_ROWS = 4  # of three tokens each
OPTIONS = {"epochs": 1, "checkpoint_seconds": 0, "learning_rate": 0.01, "keep_versions": 2}
ENDINGS = st.sampled_from(["ends", "ends", "stops early", "is killed", "is signalled"])
HOW = {"ending": ENDINGS, "rounds": st.integers(1, 4)}
PICK, LENGTH = st.integers(0, 20), st.integers(3, 9)


def ending_after(ending, rounds):
    def on_round(progress):
        if ending == "is killed" and progress.round == rounds + 1:
            raise Crash
        if ending == "is signalled" and progress.round == rounds:
            signal.raise_signal(signal.SIGTERM)
        return ending == "stops early" and progress.round == rounds

    return on_round


class Row(NamedTuple):
    number: int
    text: str


def is_packed(name):
    return name.endswith(".gz")


def stem(name):
    return name.partition(".")[0]


class Life(RuleBasedStateMachine):
    """A state of the model is a dict. Most rows have a key of their own, so one that is counted twice shows."""

    @initialize(suffix=st.sampled_from([".txt", ".parquet", ".csv"]), length=LENGTH)
    def begin(self, suffix, length):
        self.root, self.suffix, self.serials = Path(tempfile.mkdtemp()), suffix, itertools.count()
        self.logs, self.model = self.root / "logs", self.root / "model"
        self.logs.mkdir()
        self.files = {}  # name: rows
        self.finished = self.unfinished = None
        self.half_written = {}
        self.add(length)

    def teardown(self):
        shutil.rmtree(getattr(self, "root", ""), ignore_errors=True)

    def new_rows(self, length):
        """Every fourth is like many others."""
        numbers = itertools.islice(self.serials, length)
        return tuple(Row(n, "ok ok ok" if place % 4 == 3 else f"all row{n} end") for place, n in enumerate(numbers))

    def new_name(self):
        serial = next(self.serials)
        return f"{serial * 7 % 10}-{serial:04}{self.suffix}"  # so that new names fall among the old ones

    def pick(self, number):
        return sorted(self.files)[number % len(self.files)]

    def write(self, name, rows):
        self.files[name] = rows
        if self.suffix == ".parquet":
            write_parquet(self.logs / name, [row.text for row in rows], row_group_size=3)
        else:
            content = ("text\n" * (self.suffix == ".csv") + "".join(f"{row.text}\n" for row in rows)).encode()
            (self.logs / name).write_bytes(gzip.compress(content, mtime=0) if is_packed(name) else content)

    def take_away(self, name):
        (self.logs / name).unlink()
        return self.files.pop(name)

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
        old = self.pick(number)
        new = self.new_name() + ".gz" * is_packed(old)
        (shutil.copy if keeps else shutil.move)(self.logs / old, self.logs / new)
        self.files[new] = self.files[old] if keeps else self.files.pop(old)

    @precondition(lambda self: len(self.files) > 1)
    @rule(number=PICK)
    def rotate_away(self, number):
        self.take_away(self.pick(number))

    @rule(number=PICK, length=LENGTH)
    def append(self, number, length):
        name = self.pick(number)
        self.write(name, self.files[name] + self.new_rows(length))

    @precondition(lambda self: self.suffix != ".parquet")
    @rule(number=PICK)
    def compress(self, number):
        if not is_packed(name := self.pick(number)) and f"{name}.gz" not in self.files:
            self.write(f"{name}.gz", self.take_away(name))

    @rule(number=PICK, by_copying=st.booleans(), length=st.just(0) | LENGTH)
    def rotate(self, number, by_copying, length):
        name = self.pick(number)
        rotated = f"{stem(name)}.{next(self.serials)}{self.suffix}" + ".gz" * is_packed(name)
        (shutil.copy if by_copying else shutil.move)(self.logs / name, self.logs / rotated)
        self.files[rotated] = self.files[name]
        self.write(name, self.new_rows(length))

    @rule(numbers=st.lists(PICK, min_size=1, max_size=3), length=st.just(0) | LENGTH)
    def compact(self, numbers, length):
        rows = [row for name in sorted({*map(self.pick, numbers)}) for row in self.take_away(name)]
        self.write(self.new_name(), (*dict.fromkeys(rows), *self.new_rows(length)))

    @rule(length=LENGTH, ending=st.sampled_from(["._COPYING_", ".tmp", ".part"]))
    def begin_writing(self, length, ending):
        self.write(name := self.new_name(), rows := self.new_rows(length))
        content = (self.logs / name).read_bytes()
        self.take_away(name)
        (self.logs / (name + ending)).write_bytes(content[: len(content) // 2])
        self.half_written[name + ending] = name, rows

    @precondition(lambda self: self.half_written)
    @rule()
    def finish_writing(self):
        temporary, (name, rows) = self.half_written.popitem()
        (self.logs / temporary).unlink()
        self.write(name, rows)

    def is_there(self, name, content, may_be_packed=True):
        """Whether the bytes of a file that a run has read can be found."""
        for other, rows in self.files.items():
            is_alike = is_packed(other) == is_packed(name)
            is_rotated = stem(other) == stem(name) and not is_packed(name) and self.suffix != ".parquet"
            if (is_alike and rows == content) or (
                is_rotated and (is_alike or may_be_packed) and rows[: len(content)] == content
            ):
                return True
        return False

    def must_stay(self):
        """The unfinished state, if its rows cannot be read again."""
        state = self.unfinished
        if state and (state["streamed"] or not all(itertools.starmap(self.is_there, state["begun"]))):
            return state
        return state and state["earlier"]

    def base(self):
        state = self.unfinished
        return state if state and (state["todo"] is None or not self.finished) else self.must_stay() or self.finished

    def plan(self, base):
        """The (name, content, row) that are left to count."""
        todo = {}
        for name, content in sorted(self.files.items()):
            for row in content:
                if row not in base["rows"] | base["rejected"]:
                    todo.setdefault(row, (name, content, row))
        return list(todo.values())

    def has_fork(self, state):
        """Whether two files share new rows that are no file's whole. Nothing tells those from a header."""
        contents = [set(rows) for rows in self.files.values()]
        for one, other in itertools.combinations(contents, 2):
            wholes = [rows for rows in contents if rows <= one & other]
            if (one & other).difference(state["rows"], state["rejected"], *wholes):
                return True
        return False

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
            "begun": state["begun"] | {(name, content) for name, content, _ in counted},
            "todo": state["todo"] and todo[done:],
            "rounds": state["rounds"] + rounds,
        }
        self.finished, self.unfinished = (state | {"earlier": None}, None) if is_over else (self.finished, state)

    def start(self, base, stream, earlier):
        todo = [(None, None, row) for row in stream] if stream else self.plan(base)
        new = {
            "parent": base if base is self.finished else None,
            "todo": todo,
            "streamed": bool(stream),
            "begun": set(),
            "rounds": 0,
        }
        return base | new | {"runs": base["runs"] + 1, "earlier": None if stream else earlier}

    @rule(stream=st.just(0) | LENGTH, overwrite=st.booleans(), **HOW)
    def train(self, stream, overwrite, ending, rounds):
        rows, finished, earlier = self.new_rows(stream), self.finished, self.must_stay()
        data, options = (
            iter(row.text for row in rows) if stream else self.logs,
            {"incremental": True, "batch_tokens": 3 * BATCH_ROWS},
        )

        def command(on_round):
            train(data, self.model, overwrite=overwrite, on_round=on_round, **options, **OPTIONS)

        removed = finished["removed"] if finished else set()
        state = self.start({"rows": set(), "rejected": set(), "removed": removed, "runs": 0}, rows, earlier)
        has_history = finished and (finished["runs"] > 1 or finished["streamed"] or finished["rejected"])
        if not overwrite and (earlier or has_history):
            with pytest.raises(ModelError, match="overwrite"):
                command(None)
        elif state["todo"] and (stream or not self.has_fork(state)):
            self.run(command, state, ending, rounds)

    @precondition(lambda self: self.base())
    @rule(stream=st.just(0) | LENGTH, **HOW)
    def update(self, stream, ending, rounds):
        base, rows = self.base(), self.new_rows(stream)
        state = self.start(base, rows, None if base is self.finished else base | {"earlier": None})
        data = iter(row.text for row in rows) if stream else self.logs
        if not stream and self.has_fork(state):
            return
        if state["todo"]:
            self.run(lambda on_round: update(self.model, data, on_round=on_round), state, ending, rounds)
        elif base is self.finished:
            assert len(update(self.model, data).reports) == base["runs"]
        else:
            self.run(lambda _: update(self.model, data), state, "ends", 0)

    @precondition(lambda self: self.unfinished)
    @rule(**HOW)
    def resume(self, ending, rounds):
        state = self.unfinished
        if state["todo"] is None:
            with pytest.raises(ModelError, match="with update"):
                raysgns.resume(self.model)
        elif not all(self.is_there(name, content, may_be_packed=False) for name, content, _ in state["todo"]):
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
        self.finished = without(self.finished) | {"parent": None}
        if self.unfinished:
            self.unfinished["parent"] = None

    @precondition(lambda self: self.finished and self.finished["parent"] and not self.must_stay())
    @rule()
    def roll_back(self):
        """To the version that the model is an update of."""
        raysgns.rollback(self.model)
        left = self.finished
        rejected = (left["rejected"] | left["rows"]) - left["parent"]["rows"]
        self.finished, self.unfinished = left["parent"] | {"rejected": rejected, "parent": None}, None

    @invariant()
    def counts_match(self):
        for state, checkpoint in ((self.finished, False), (self.unfinished, True)):
            if state:
                model = raysgns.load(self.model, checkpoint=checkpoint)
                expected = Counter(
                    key for row in state["rows"] for key in row.text.split() if key not in state["removed"]
                )
                assert (counts(model), model.finished) == (expected, not checkpoint)


TestLife = Life.TestCase
TestLife.settings = settings(max_examples=40, stateful_step_count=30)
