"""The second half of a batch: lock-step rounds of pull, train, push and merge."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from raysgns.arrays import derive_seed
from raysgns.data.inputs import Batch
from raysgns.driver.dispatcher import Dispatcher, Job
from raysgns.driver.ledger import Ledger
from raysgns.driver.progress import Progress
from raysgns.driver.schedule import learning_rate, next_fraction
from raysgns.protocol.actors import Server, Worker
from raysgns.protocol.messages import Block, BlockResult
from raysgns.protocol.runtime import Metrics, Runtime
from raysgns.storage.report import Point


@dataclass
class Rounds:
    runtime: Runtime
    dispatcher: Dispatcher
    ledger: Ledger
    batch: Batch
    shard_tokens: list[int]

    def __post_init__(self) -> None:
        self._settings, self._hosts = self.runtime.settings, self.runtime.hosts

    @property
    def are_done(self) -> bool:
        return self.ledger.position.epoch >= self._settings.epochs or not any(self.shard_tokens)

    def train_one(self) -> Progress:
        """Trains the next round, and moves the ledger past it."""
        started, ledger, report, settings = time.perf_counter(), self.ledger, self.ledger.report, self._settings
        start, epoch, trained = ledger.position.fraction, ledger.position.epoch, ledger.state.tokens_trained
        left = sum(tokens * (settings.epochs - epoch) - int(tokens * start) for tokens in self.shard_tokens)
        stop = next_fraction(start, self.shard_tokens, trained, trained + left, settings.threads)
        ranges = [range(int(tokens * start), int(tokens * stop)) for tokens in self.shard_tokens]
        tokens = sum(map(len, ranges))
        rates = self._rate(start, report.tokens_trained), self._rate(stop, report.tokens_trained + tokens)

        jobs = self._jobs(ranges, rates)
        results, trained_at = self.dispatcher.run(Worker.train, jobs), time.perf_counter()
        # A block that is one key over and over says nothing of how the other rows curve.
        curvature = max(results, key=lambda result: result.keys * bool(result.curvature)).curvature if results else None
        server_seconds = max(self._hosts.ask_servers(Server.merge, report.rounds, curvature or {}, sum(rates) / 2))

        seconds, bytes_moved = time.perf_counter() - started, sum(result.bytes_moved for result in results)
        kernel_seconds = max((result.kernel_seconds for result in results), default=0)
        uses = _uses(results, self.dispatcher.workers_at_work(jobs), trained_at - started, seconds)
        report.round_seconds = {use: report.round_seconds.get(use, 0) + spent for use, spent in uses.items()}
        ledger.end_round(stop, tokens)
        ledger.add_seconds("train", seconds)
        ledger.add(bytes_moved=bytes_moved, server_seconds=server_seconds, kernel_seconds=kernel_seconds)
        if (loss := _mean_loss(results)) is not None:
            report.loss = loss
            point = Point(
                tokens=report.tokens_trained,
                seconds=report.seconds["train"],
                loss=loss,
                tokens_per_second=tokens / seconds,
                learning_rate=rates[0],
            )
            report.curve.append(point)
            self.runtime.publish(Metrics(point.tokens_per_second, loss, seconds, bytes_moved, uses))
        if stop == 1 and (settings.holdout or settings.validation):
            self._evaluate()
        report.thin()

        done = self._done(ledger.position.fraction)
        busy = sum(report.seconds.values()) if settings.incremental else report.seconds["train"]
        return Progress(
            round=report.rounds,
            epoch=epoch + 1,
            batch=ledger.position.batch + 1,
            tokens=report.tokens_trained,
            done=done,
            tokens_per_second=tokens / seconds,
            seconds_left=busy * (1 - done) / done if done else None,
            learning_rate=rates[1],
            loss=report.loss,
            held_out_loss=report.held_out[-1].loss if report.held_out else None,
        )

    def _done(self, fraction: float) -> float | None:
        if self.batch.progress is None:
            return None
        first, last = self.batch.progress
        return first + (last - first) * (self.ledger.position.epoch + fraction) / self._settings.epochs

    def _rate(self, fraction: float, tokens: int) -> float:
        first_batch_tokens = self.ledger.position.first_batch_tokens
        return float(learning_rate(self._settings, self._done(fraction), tokens, first_batch_tokens))

    def _jobs(self, ranges: list[range], rates: tuple[float, float]) -> dict[int, Job[Block]]:
        position, largest = self.ledger.position, sorted(range(len(ranges)), key=lambda shard: len(ranges[shard]))[-3:]
        jobs, number = {}, self.ledger.report.rounds
        for shard, span in enumerate(ranges):
            if span:
                seed = derive_seed(self._settings.seed, self.ledger.run_number, position.batch, position.epoch, shard)
                measures = shard in largest and len(ranges) > 1
                block = Block(span.start, span.stop, seed, derive_seed(seed, span.start), rates, measures, number)
                jobs[shard] = Job((block,), len(span))
        return jobs

    def _evaluate(self) -> None:
        with self.ledger.timing("evaluate"):
            jobs = dict.fromkeys(range(len(self.shard_tokens)), Job(()))
            results = self.dispatcher.run(Worker.evaluate, jobs)
        if (loss := _mean_loss(results)) is not None:
            self.ledger.add_held_out(loss)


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
