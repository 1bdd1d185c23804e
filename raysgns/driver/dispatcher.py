"""Getting one job done for each shard, on whichever workers are alive."""

import logging
import math
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

from raysgns.errors import TrainingError
from raysgns.protocol.actors import Catalogue, Server, Worker
from raysgns.protocol.client import Arguments, Client, Reply, Result, ServerLostError, WorkerLostError
from raysgns.protocol.messages import Assignment, ShardPlan
from raysgns.protocol.runtime import Runtime

log = logging.getLogger("raysgns")

# A job that has cost this many workers is taken to be what kills them.
MOST_ATTEMPTS = 5
# A job is a straggler once it has taken this many times as long as it should, and this many seconds more.
STRAGGLER_FACTOR, STRAGGLER_SECONDS = 3.0, 10.0
# After this many times that long, its worker is taken to hang, and is replaced to free its CPUs.
HUNG_FACTOR = 30
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Job(Generic[*Arguments]):
    arguments: tuple[*Arguments]
    weight: float = 1  # its size beside the others of its stage


@dataclass
class _Stage:
    """One method, to be run once for each of some shards. Everything here is by shard."""

    method: Callable[..., Any]
    jobs: Mapping[int, Job[*tuple[Any, ...]]]
    results: dict[int, Any] = field(default_factory=dict)
    paces: dict[int, float] = field(default_factory=dict)  # seconds for a unit of weight
    losses: Counter[int] = field(default_factory=Counter)


@dataclass
class _Attempt:
    worker: Client[Worker]
    stage: _Stage
    shard: int
    started: float
    is_rebuilding: bool  # the worker must read the shard first
    is_late: bool = False  # nothing waits for it any longer


class Dispatcher:
    """Keeps each shard on one worker, and moves it when that worker is lost, slow or overloaded."""

    def __init__(self, runtime: Runtime, while_stalled: Callable[[], None]) -> None:
        """`while_stalled` is called for as long as no worker is making progress. It may raise."""
        self._runtime, self._while_stalled = runtime, while_stalled
        self._serial = 0
        self._plans: Sequence[ShardPlan] = ()
        self._workers: set[Client[Worker]] = set()
        self._homes: dict[int, Client[Worker]] = {}
        self._informed: set[tuple[Client[Worker], int]] = set()  # who has which shard's current plan
        self._holding: set[tuple[Client[Worker], int]] = set()
        self._tried: defaultdict[int, set[Client[Worker]]] = defaultdict(set)  # who may have some of each shard
        self._running: dict[Reply[Any], _Attempt] = {}  # outlives a stage: an overtaken straggler is still busy
        self._paces: dict[object, dict[int, float]] = {}  # by method: those of its latest stage that has any
        self._build_seconds: dict[int, float] = {}  # that a worker needs to take a shard over
        self._unbuilt: set[int] = set()
        self.events: Counter[str] = Counter()  # by the name of a field of Report

    def workers_at_work(self, shards: Iterable[int]) -> int:
        """How many did these shards' last jobs."""
        return len({self._homes[shard] for shard in shards})

    def begin_batch(self, plans: Sequence[ShardPlan]) -> None:
        self._serial += 1
        self._holding.clear()
        self._build_seconds.clear()
        self.revise(plans)

    def revise(self, plans: Sequence[ShardPlan]) -> None:
        """Each shard's next job is taken to be the one that builds what its plan adds."""
        self._plans, self._unbuilt = plans, set(range(len(plans)))
        self._informed.clear()

    def run(
        self, method: Callable[[Worker, Assignment, *Arguments], Result], jobs: Mapping[int, Job[*Arguments]]
    ) -> list[Result]:
        """Runs a worker's method for each shard in `jobs`, and returns the results in shard order."""
        stage = _Stage(method, jobs)
        for attempt in self._running.values():
            attempt.is_late = True
        while len(stage.results) < len(jobs):
            self._hand_out(stage)
            for reply in self._runtime.wait(list(self._running), _POLL_SECONDS):
                self._collect(reply, stage)
            self._judge_delays(stage)
        return [stage.results[shard] for shard in sorted(jobs)]

    def _hand_out(self, stage: _Stage) -> None:
        workers = self._runtime.workers()
        if lost := self._workers.difference(workers):
            self.events["workers_lost"] += len(lost)
        self._workers = set(workers)
        late = [attempt for attempt in self._running.values() if attempt.is_late]
        held_up = {attempt.worker for attempt in late}
        able = [worker for worker in workers if worker not in held_up]
        if not able:
            self._while_stalled()
            return
        active = {attempt.shard for attempt in self._running.values() if not attempt.is_late}
        for worker, shard in self._match(able, sorted(stage.jobs.keys() - stage.results.keys() - active)):
            if any(attempt.stage is stage and attempt.shard == shard for attempt in late):
                self.events["blocks_reassigned"] += 1
                log.warning("The worker of shard %d is far behind. Another takes its place.", shard)
            self._start(worker, stage, shard)

    def _match(self, able: Sequence[Client[Worker]], waiting: list[int]) -> list[tuple[Client[Worker], int]]:
        """Pairs idle workers with waiting shards."""
        idle = set(able) - {attempt.worker for attempt in self._running.values()}
        if not idle or not waiting:
            return []
        loads = Counter(dict.fromkeys(able, 0))
        loads.update(home for home in self._homes.values() if home in loads)
        lightest, pairs = min(loads, key=loads.__getitem__), []
        for shard in waiting:
            home = self._homes.get(shard)
            if home is None or home not in loads or loads[home] > loads[lightest] + 1:
                if home is not None and home in loads:
                    loads[home] -= 1
                self._homes[shard] = home = lightest
                loads[home] += 1
                lightest = min(loads, key=loads.__getitem__)
            if home in idle:
                idle.remove(home)
                pairs.append((home, shard))
        return pairs

    def _start(self, worker: Client[Worker], stage: _Stage, shard: int) -> None:
        assignment = Assignment(self._serial, shard, None if (worker, shard) in self._informed else self._plans[shard])
        is_rebuilding = shard in self._build_seconds and (worker, shard) not in self._holding
        attempt = _Attempt(worker, stage, shard, time.monotonic(), is_rebuilding)
        reply = worker.submit(stage.method, assignment, *stage.jobs[shard].arguments)
        self._running[reply] = attempt
        self._tried[shard].add(worker)

    def _collect(self, reply: Reply[Any], stage: _Stage) -> None:
        attempt = self._running.pop(reply)
        worker, shard, seconds = attempt.worker, attempt.shard, time.monotonic() - attempt.started
        is_wanted = attempt.stage is stage and shard not in stage.results
        try:
            result = reply.result()  # even if it is not wanted: that is how the runtime learns of a death
        except (WorkerLostError, ServerLostError) as error:
            if is_wanted:
                if isinstance(error, ServerLostError):
                    # A worker whose own node is failing says this too, and that is no reason to go back.
                    self._runtime.hosts.ask_catalogues(Catalogue.ping)
                    self._runtime.hosts.ask_servers(Server.ping)
                self._runtime.dismiss(worker)
                self._note_loss(stage, shard, error)
            return
        except Exception:
            if is_wanted:
                raise
            self._runtime.dismiss(worker)  # it may have left its shard half built
            return
        if not is_wanted:
            return
        stage.results[shard] = result
        self._homes[shard] = worker
        self._informed.add((worker, shard))
        self._holding.add((worker, shard))
        self._release_elsewhere(shard, worker)
        if shard in self._unbuilt:
            self._unbuilt.remove(shard)
            self._build_seconds[shard] = self._build_seconds.get(shard, 0) + seconds
        if not attempt.is_rebuilding:
            stage.paces[shard] = seconds / max(stage.jobs[shard].weight, 1)
            self._paces[stage.method] = stage.paces

    def _release_elsewhere(self, shard: int, home: Client[Worker]) -> None:
        """A worker takes calls in order, so this follows any job that it still has, and nothing need wait for it."""
        for worker in self._tried[shard] - {home}:
            self._informed.discard((worker, shard))
            self._holding.discard((worker, shard))
            if worker in self._workers:
                worker.submit(Worker.release, shard)
        self._tried[shard] = {home}

    def _judge_delays(self, stage: _Stage) -> None:
        for reply, attempt in list(self._running.items()):
            seconds = time.monotonic() - attempt.started
            if seconds <= STRAGGLER_SECONDS or seconds <= (allowed := self._allowed_seconds(attempt)):
                continue
            attempt.is_late = True
            # The limit doubles with each loss, so that a job that is only slow gets its time in the end.
            if seconds > HUNG_FACTOR * allowed * 2 ** attempt.stage.losses[attempt.shard]:
                del self._running[reply]
                self._runtime.dismiss(attempt.worker)
                if attempt.stage is stage and attempt.shard not in stage.results:
                    self._note_loss(stage, attempt.shard, f"It gave no answer for {seconds:.0f} seconds.")

    def _allowed_seconds(self, attempt: _Attempt) -> float:
        if not (paces := attempt.stage.paces or self._paces.get(attempt.stage.method)):
            return math.inf
        # Another worker would have to build the shard first, so that time is allowed as well.
        building = self._build_seconds.get(attempt.shard, 0) * (1 + attempt.is_rebuilding)
        expected = statistics.median(paces.values()) * max(attempt.stage.jobs[attempt.shard].weight, 1) + building
        return STRAGGLER_FACTOR * expected + STRAGGLER_SECONDS

    def _note_loss(self, stage: _Stage, shard: int, reason: Exception | str) -> None:
        stage.losses[shard] += 1
        if stage.losses[shard] >= MOST_ATTEMPTS:
            raise TrainingError(
                f"{MOST_ATTEMPTS} workers in a row were lost on the same piece of shard {shard}. "
                f"If they ran out of memory, use more workers or larger nodes. The last one: {reason}"
            ) from None
        log.warning("The worker of shard %d was lost. Its work will be done again.", shard)
