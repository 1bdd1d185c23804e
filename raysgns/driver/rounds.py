"""The second half of a batch: lock-step rounds of pull, train, push and merge."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from raysgns.arrays import derive_seed
from raysgns.data.inputs import Batch
from raysgns.driver.dispatcher import Dispatcher, Job
from raysgns.driver.progress import Progress
from raysgns.driver.run_state import RunState
from raysgns.driver.schedule import learning_rate, next_fraction
from raysgns.objectives import make_objective
from raysgns.objectives.base import MAIN_STAGE
from raysgns.options.settings import Settings
from raysgns.protocol.actors import Server, Worker
from raysgns.protocol.messages import Block, BlockResult
from raysgns.protocol.runtime import Metrics, Runtime
from raysgns.protocol.shares import read_column, write_column
from raysgns.storage.figures import Point


class Stage(NamedTuple):
    """Some of a batch's epochs, which one objective trains on a schedule of its own. Most batches have one stage."""

    number: int
    name: str
    settings: Settings
    epochs: range  # among those of the batch


def _stages(settings: Settings, is_new: bool) -> list[Stage]:
    objective = make_objective(settings)
    stages: list[Stage] = []
    for number, name in enumerate(objective.course(is_new)):
        own = objective.stages()[name].settings
        first = stages[-1].epochs.stop if stages else 0
        stages.append(Stage(number, name, own, range(first, first + own.epochs)))
    return stages


@dataclass
class Rounds:
    runtime: Runtime
    dispatcher: Dispatcher
    state: RunState
    batch: Batch
    shard_tokens: list[int]

    def __post_init__(self) -> None:
        self._settings = self.runtime.settings
        self._hosts = self.runtime.hosts
        self.stages = _stages(self._settings, is_new=not (self.state.run.is_update or self.state.position.batch))
        self._epochs = self.stages[-1].epochs.stop

    @property
    def stage(self) -> Stage:
        """That of the next round, or the last one if there is none."""
        return next((stage for stage in self.stages if self.state.position.epoch in stage.epochs), self.stages[-1])

    @property
    def are_done(self) -> bool:
        return self.state.position.epoch >= self._epochs or not any(self.shard_tokens)

    def train_one(self) -> Progress:
        """Trains the next round, and moves the state past it."""
        started = time.perf_counter()
        settings = self._settings
        before = self.state.position
        stage = self.stage
        stop = self._next_fraction()
        ranges = [range(int(tokens * before.fraction), int(tokens * stop)) for tokens in self.shard_tokens]
        tokens = sum(map(len, ranges))
        rates = self._rate(before.fraction, before.tokens_trained), self._rate(stop, before.tokens_trained + tokens)

        jobs = self._jobs(ranges, rates)
        results = self.dispatcher.run(Worker.train, jobs)
        last_block_ended = time.perf_counter() - started
        # A block that is one key over and over says nothing of how the other rows curve.
        curvature = max(results, key=lambda result: result.keys * bool(result.curvature)).curvature if results else None
        self._hosts.ask_servers(Server.merge, before.rounds, curvature or {}, sum(rates) / 2, stage.name)

        seconds = time.perf_counter() - started
        self.state.end_round(stop, tokens, _mean_loss(results))
        uses = _uses(results, self.dispatcher.workers_at_work(jobs), last_block_ended, seconds)
        self._record(results, uses, seconds, tokens, rates[0])
        if stop == 1 and stage.name == MAIN_STAGE and (settings.holdout or settings.validation):
            self._evaluate()
        self.state.report.thin()
        return self._progress(before.epoch, tokens / seconds, rates[1])

    def infer_held_out(self) -> None:
        """Gives held-out documents their vectors. An id that has had other rows trained keeps what those gave it."""
        if not (self._settings.holdout and self._settings.has_documents):
            return
        servers = self._hosts.servers
        with self.state.timing("evaluate"):
            jobs = dict.fromkeys(range(len(self.shard_tokens)), Job((self.state.document_rate,)))
            for rows, vectors in self.dispatcher.run(Worker.infer, jobs):
                is_untrained = read_column(servers, "documents", "sums", rows) == 0
                is_untrained &= ~read_column(servers, "documents", "frozen", rows)
                write_column(servers, "documents", "vectors", rows[is_untrained], vectors[is_untrained])

    def _next_fraction(self) -> float:
        start = self.state.position.fraction
        epochs_left = self.stage.epochs.stop - self.state.position.epoch
        trained = self.state.tokens_trained_in_life - self._tokens_of_earlier_stages()
        left = sum(tokens * epochs_left - int(tokens * start) for tokens in self.shard_tokens)
        return next_fraction(start, self.shard_tokens, trained, trained + left, self._settings.threads)

    def _tokens_of_earlier_stages(self) -> int:
        return self.stage.epochs.start * sum(self.shard_tokens)

    def _record(
        self, results: Sequence[BlockResult], uses: dict[str, float], seconds: float, tokens: int, rate: float
    ) -> None:
        report = self.state.report
        bytes_moved = sum(result.bytes_moved for result in results)
        report.add(bytes_moved=bytes_moved)
        report.add_seconds("train", seconds)
        report.round_seconds = {use: report.round_seconds.get(use, 0) + spent for use, spent in uses.items()}
        if (loss := _mean_loss(results)) is not None:
            point = Point(
                tokens=self.state.position.tokens_trained,
                seconds=report.seconds["train"],
                loss=loss,
                tokens_per_second=tokens / seconds,
                learning_rate=rate,
            )
            report.curve.append(point)
            self.runtime.publish(Metrics(point.tokens_per_second, loss, seconds, bytes_moved, uses))

    def _progress(self, epoch: int, tokens_per_second: float, rate: float) -> Progress:
        position = self.state.position
        report = self.state.report
        done = self._done(position.fraction, range(self._epochs))
        busy = sum(report.seconds.values()) if self._settings.incremental else report.seconds["train"]
        return Progress(
            round=position.rounds,
            epoch=epoch + 1,
            batch=position.batch + 1,
            tokens=position.tokens_trained,
            done=done,
            tokens_per_second=tokens_per_second,
            seconds_left=busy * (1 - done) / done if done else None,
            learning_rate=rate,
            loss=position.loss,
            held_out_loss=report.held_out[-1].loss if report.held_out else None,
        )

    def _done(self, fraction: float, epochs: range) -> float | None:
        if self.batch.progress is None:
            return None
        first, last = self.batch.progress
        return first + (last - first) * (self.state.position.epoch - epochs.start + fraction) / len(epochs)

    def _rate(self, fraction: float, tokens: int) -> float:
        first_batch_tokens = self.state.position.first_batch_tokens
        done = self._done(fraction, self.stage.epochs)
        tokens -= self._tokens_of_earlier_stages()
        return float(learning_rate(self.stage.settings, done, tokens, first_batch_tokens))

    def _jobs(self, ranges: list[range], rates: tuple[float, float]) -> dict[int, Job[Block]]:
        position, largest = self.state.position, sorted(range(len(ranges)), key=lambda shard: len(ranges[shard]))[-3:]
        jobs = {}
        for shard, span in enumerate(ranges):
            if span:
                seed = derive_seed(self._settings.seed, self.state.run_number, position.batch, position.epoch, shard)
                measures = shard in largest and len(ranges) > 1
                seeds = seed, derive_seed(seed, span.start)
                block = Block(span.start, span.stop, *seeds, rates, measures, position.rounds, self.stage.name)
                jobs[shard] = Job((block,), len(span))
        return jobs

    def _evaluate(self) -> None:
        with self.state.timing("evaluate"):
            jobs = dict.fromkeys(range(len(self.shard_tokens)), Job(()))
            results = self.dispatcher.run(Worker.evaluate, jobs)
        if (loss := _mean_loss(results)) is not None:
            self.state.add_held_out(loss)


def _uses(results: Sequence[BlockResult], workers: int, last_block_ended: float, seconds: float) -> dict[str, float]:
    """Where a round's seconds went, for the mean worker."""
    in_blocks = {
        "training": sum(result.kernel_seconds for result in results) / max(workers, 1),
        "packing": sum(result.packing_seconds for result in results) / max(workers, 1),
        "waiting_for_rows": sum(result.waiting_seconds for result in results) / max(workers, 1),
    }
    idle = max(last_block_ended - sum(in_blocks.values()), 0)
    return in_blocks | {"waiting_for_workers": idle, "merging": seconds - last_block_ended}


def _mean_loss(results: Sequence[BlockResult]) -> float | None:
    terms = sum(result.terms for result in results)
    return sum(result.loss for result in results) / terms if terms else None
