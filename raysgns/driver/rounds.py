"""The second half of a batch: lock-step rounds of pull, train, push and merge."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from raysgns.arrays import derive_seed
from raysgns.driver.batches import Batch
from raysgns.driver.dispatcher import Crew, Job
from raysgns.driver.ledger import Ledger
from raysgns.driver.live_model import Servers
from raysgns.driver.progress import Progress
from raysgns.driver.schedule import learning_rate, next_fraction
from raysgns.protocol.messages import Block, BlockResult, Metrics, Runtime
from raysgns.storage.report import HeldOutPoint, Point


@dataclass
class Rounds:
    runtime: Runtime
    crew: Crew
    servers: Servers
    ledger: Ledger
    batch: Batch
    shard_tokens: list[int]

    def __post_init__(self) -> None:
        self._config = self.runtime.config
        self._epochs = self._config.epochs or 1
        position = self.ledger.position
        position.first_batch_tokens = position.first_batch_tokens or sum(self.shard_tokens)

    @property
    def are_done(self) -> bool:
        return self.ledger.position.epoch >= self._epochs or not any(self.shard_tokens)

    def train_one(self) -> Progress:
        """Trains the next round, and moves the ledger past it."""
        started, ledger = time.perf_counter(), self.ledger
        position, report = ledger.position, ledger.report
        start, epoch = position.fraction, position.epoch
        left = sum(tokens * (self._epochs - epoch) - int(tokens * start) for tokens in self.shard_tokens)
        trained = ledger.state.tokens_trained
        stop = next_fraction(start, self.shard_tokens, trained, trained + left, self._config.threads or 1)
        ranges = {
            shard: range(int(tokens * start), int(tokens * stop)) for shard, tokens in enumerate(self.shard_tokens)
        }
        tokens = sum(map(len, ranges.values()))
        rates = self._rate(start, report.tokens_trained), self._rate(stop, report.tokens_trained + tokens)

        results = self.crew.run("train", self._jobs(ranges, rates), len(self.servers.links), self._fold).values()
        curvature: dict[str, Any] = next((result.curvature for result in results if result.curvature), {})
        server_seconds = max(self.servers.ask_all("merge", curvature, sum(rates) / 2))

        position.epoch, position.fraction = (epoch + 1, 0) if stop == 1 else (epoch, stop)
        seconds, bytes_moved = time.perf_counter() - started, sum(result.bytes_moved for result in results)
        ledger.state.tokens_trained += tokens
        ledger.add_seconds("train", seconds)
        ledger.add(
            {"rounds": 1, "tokens_trained": tokens, "bytes_moved": bytes_moved, "server_seconds": server_seconds}
        )
        report.kernel_seconds += max((result.kernel_seconds for result in results), default=0)
        if (loss := _mean_loss(list(results))) is not None:
            report.loss = loss
            point = Point(
                tokens=report.tokens_trained,
                seconds=report.seconds["train"],
                loss=loss,
                tokens_per_second=tokens / seconds,
                learning_rate=rates[0],
            )
            report.curve.append(point)
            self.runtime.publish(Metrics(point.tokens_per_second, loss, seconds, bytes_moved))
        if stop == 1 and (self._config.holdout or self._config.validation):
            self._evaluate()
        report.thin()

        done = self._done(0 if stop == 1 else stop)
        busy = sum(report.seconds.values()) if self._config.incremental else report.seconds["train"]
        return Progress(
            round=report.rounds,
            epoch=epoch + 1,
            batch=position.batch + 1,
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
        return first + (last - first) * (self.ledger.position.epoch + fraction) / self._epochs

    def _rate(self, fraction: float, tokens: int) -> float:
        return float(learning_rate(self._config, self._done(fraction), tokens, self.ledger.position.first_batch_tokens))

    def _jobs(self, ranges: dict[int, range], rates: tuple[float, float]) -> dict[int, Job]:
        position, largest = self.ledger.position, max(ranges, key=lambda shard: len(ranges[shard]))
        jobs = {}
        for shard, span in ranges.items():
            if span:
                seed = derive_seed(self._config.seed, self.ledger.run_number, position.batch, position.epoch, shard)
                measures = shard == largest and len(ranges) > 1
                jobs[shard] = Job(
                    (Block(span.start, span.stop, seed, derive_seed(seed, span.start), rates, measures),), len(span)
                )
        return jobs

    def _fold(self, shard: int, pushes: Sequence[Any]) -> None:
        for call in [link.submit("fold", shard, push) for link, push in zip(self.servers.links, pushes, strict=True)]:
            call.result()

    def _evaluate(self) -> None:
        position, report = self.ledger.position, self.ledger.report
        with self.ledger.timing("evaluate"):
            results = self.crew.run("evaluate", dict.fromkeys(range(len(self.shard_tokens)), Job()), 0, lambda *_: None)
        if (loss := _mean_loss(list(results.values()))) is not None:
            report.held_out.append(HeldOutPoint(tokens=report.tokens_trained, loss=loss))
            if position.lowest_loss is None or loss < position.lowest_loss:
                position.lowest_loss, position.losses_since_lowest = loss, 0
            else:
                position.losses_since_lowest += 1


def _mean_loss(results: Sequence[BlockResult]) -> float | None:
    terms = sum(result.terms for result in results)
    return sum(result.loss for result in results) / terms if terms else None
