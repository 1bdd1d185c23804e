"""Getting one job done for each shard, on whichever workers are alive."""

import logging
import statistics
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from raysgns.errors import TrainingError
from raysgns.training.protocol import Assignment, Call, Link, PayloadLostError, Runtime, ShardPlan, WorkerLostError

log = logging.getLogger("raysgns")

# A job that has cost this many workers is taken to be what kills them.
MOST_ATTEMPTS = 5
# A job is a straggler once it has taken this many times as long as it should, and this many seconds more.
STRAGGLER_FACTOR, STRAGGLER_SECONDS = 3.0, 10.0
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Job:
    arguments: tuple[Any, ...] = ()
    weight: float = 1  # its size beside the others of its stage


@dataclass
class _Attempt:
    worker: Link
    shard: int
    started: float
    is_rebuilding: bool  # the worker must read the shard first
    stage: object
    is_late: bool = False


class Crew:
    """Keeps each shard on one worker, and moves it when that worker is lost, slow or overloaded."""

    def __init__(self, runtime: Runtime, while_waiting: Callable[[], None]) -> None:
        self._runtime, self._while_waiting = runtime, while_waiting
        self._serial = 0
        self._plans: Sequence[ShardPlan] = ()
        self._homes: dict[int, Link] = {}
        self._informed: set[tuple[Link, int]] = set()  # who has which shard's current plan
        self._holding: set[tuple[Link, int]] = set()
        self._running: dict[Call, _Attempt] = {}  # outlives a stage: an overtaken straggler is still busy
        self._read_seconds: dict[int, float] = {}
        self.events: Counter[str] = Counter()  # by the name of a field of Report

    def begin_batch(self, plans: Sequence[ShardPlan]) -> None:
        self._serial += 1
        self._holding.clear()
        self._read_seconds.clear()
        self.revise(plans)

    def revise(self, plans: Sequence[ShardPlan]) -> None:
        self._plans = plans
        self._informed.clear()

    def run(
        self, method: str, jobs: Mapping[int, Job], payloads: int, deliver: Callable[[int, Sequence[Any]], None]
    ) -> dict[int, Any]:
        """Runs a worker's method for each shard in `jobs`, and returns the results by shard.

        `deliver` gets each job's payloads in shard order, whatever order the jobs end in.
        """
        stage, results, losses = object(), {}, Counter[int]()
        undelivered, ended, paces = sorted(jobs, reverse=True), dict[int, Call](), list[float]()
        while undelivered:
            workers = self._runtime.workers()
            if not workers:
                self._while_waiting()
            self._mark_stragglers(stage, jobs, paces)
            active = {
                attempt.shard for attempt in self._running.values() if attempt.stage is stage and not attempt.is_late
            }
            waiting = [shard for shard in reversed(undelivered) if shard not in ended and shard not in active]
            for worker, shard in self._match(workers, waiting):
                self._start(worker, shard, stage, method, jobs[shard], payloads)

            is_delivery_due = undelivered[-1] in ended
            for call in self._runtime.wait(list(self._running), 0 if is_delivery_due else _POLL_SECONDS):
                attempt = self._running.pop(call)
                shard, seconds = attempt.shard, time.monotonic() - attempt.started
                if attempt.stage is not stage or shard in results:
                    continue  # overtaken; the runtime notices for itself if the worker has died
                try:
                    results[shard], ended[shard] = call.result(), call
                except WorkerLostError as error:
                    self._note_loss(shard, losses, error)
                    continue
                self._homes[shard] = attempt.worker
                self._informed.add((attempt.worker, shard))
                self._holding.add((attempt.worker, shard))
                self._read_seconds.setdefault(shard, seconds)
                if not attempt.is_rebuilding:
                    paces.append(seconds / max(jobs[shard].weight, 1))

            # A result is delivered one turn after it came, so that its worker has its next job first.
            if is_delivery_due:
                shard = undelivered[-1]
                try:
                    deliver(shard, ended.pop(shard).payloads)
                    undelivered.pop()
                except PayloadLostError as error:
                    del results[shard]
                    self._note_loss(shard, losses, error)
        return dict(sorted(results.items()))

    def _match(self, workers: Sequence[Link], waiting: list[int]) -> list[tuple[Link, int]]:
        """Pairs idle workers with waiting shards."""
        late = {attempt.worker for attempt in self._running.values() if attempt.is_late}
        able = [worker for worker in workers if worker not in late]
        if not able or not waiting:
            return []
        loads = Counter(dict.fromkeys(able, 0))
        loads.update(home for home in self._homes.values() if home in loads)
        idle = set(able) - {attempt.worker for attempt in self._running.values()}
        lightest, pairs = min(loads, key=loads.__getitem__), []
        for shard in waiting:
            home = self._homes.get(shard)
            if home not in loads or loads[home] > loads[lightest] + 1:
                if home in loads:
                    loads[home] -= 1
                self._homes[shard] = home = lightest
                loads[home] += 1
                lightest = min(loads, key=loads.__getitem__)
            if home in idle:
                idle.remove(home)
                pairs.append((home, shard))
        return pairs

    def _start(self, worker: Link, shard: int, stage: object, method: str, job: Job, payloads: int) -> None:
        assignment = Assignment(self._serial, shard, None if (worker, shard) in self._informed else self._plans[shard])
        is_rebuilding = shard in self._read_seconds and (worker, shard) not in self._holding
        attempt = _Attempt(worker, shard, time.monotonic(), is_rebuilding, stage)
        self._running[worker.submit(method, assignment, *job.arguments, payloads=payloads)] = attempt

    def _mark_stragglers(self, stage: object, jobs: Mapping[int, Job], paces: list[float]) -> None:
        for attempt in self._running.values():
            if attempt.stage is not stage:
                attempt.is_late = True
            elif paces and not attempt.is_late:
                # Another worker would have to read the shard first, so that time is allowed as well.
                reading = self._read_seconds.get(attempt.shard, 0) * (1 + attempt.is_rebuilding)
                expected = statistics.median(paces) * max(jobs[attempt.shard].weight, 1) + reading
                if time.monotonic() - attempt.started > STRAGGLER_FACTOR * expected + STRAGGLER_SECONDS:
                    attempt.is_late = True
                    self.events["blocks_reassigned"] += 1
                    log.warning(
                        "The worker of shard %d is far behind the others. Another will take its place.", attempt.shard
                    )

    def _note_loss(self, shard: int, losses: Counter[int], error: Exception) -> None:
        losses[shard] += 1
        self.events["workers_lost"] += 1
        if losses[shard] >= MOST_ATTEMPTS:
            raise TrainingError(
                f"{MOST_ATTEMPTS} workers in a row died on the same piece of shard {shard}. "
                f"If they ran out of memory, use more workers or larger nodes. The last one: {error}"
            )
        log.warning("The worker of shard %d was lost. Its work will be done again.", shard)
