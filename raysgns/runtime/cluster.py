"""Starting, watching and replacing a run's actors on Ray."""

import logging
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import ray

from raysgns.errors import RaysgnsError, TrainingError
from raysgns.options.config import Config
from raysgns.options.settings import Settings
from raysgns.parallel import in_background, run_on_threads
from raysgns.protocol.actors import ModelHosts, Worker
from raysgns.protocol.client import WorkerLostError
from raysgns.protocol.messages import HeadStart, ShardPlan
from raysgns.protocol.runtime import Demand, Metrics, Runtime
from raysgns.runtime import placement
from raysgns.runtime.actors import RayClient, RayRef, RayReply, RaysgnsCatalogue, RaysgnsServer, RaysgnsWorker, Role
from raysgns.runtime.capacity import Capacity, live_nodes
from raysgns.runtime.connection import connected, signals_kept_for_driver
from raysgns.runtime.datasets import are_whole
from raysgns.runtime.metrics import MetricsBoard
from raysgns.runtime.resources import holding, usable_cpus
from raysgns.runtime.watchdog import Watchdog

log = logging.getLogger("raysgns")

# Ray sends a value of over 100 KB through both nodes' object stores. A leg's rows are used once, by one
# actor, and cost far less CPU inside the call itself.
_DIRECT_CALLS = {"RAY_max_direct_call_object_size": str(16 << 20), "RAY_task_rpc_inlined_bytes_limit": str(64 << 20)}
_MOST_FAILED_STARTS = 5
_INPUT_LOOK_SECONDS = 2
_NO_ROOM = "There is no room for a worker of %d CPUs, so one trains on the caller's %d."


class RayRuntime(Runtime):
    """Asks for one actor a shard. Those that do not fit stay pending, which is what makes an autoscaler add nodes."""

    def __init__(self, config: Config, demand: Demand) -> None:
        self._held = holding()
        self._own_workers: set[RayClient[Worker]] = set()  # those on the caller's CPUs
        self.settings = placement.settle_machines(config, demand.most_rows, self._held)
        self._sources = demand.sources
        self._input_seen = time.monotonic()
        self._name = f"raysgns-{uuid.uuid4().hex[:8]}"
        self._started = 0
        self._servers: list[RayClient[Any]] = []
        self._holders: list[Any] = []  # the actors of the servers and the catalogues
        self._watchdog: Watchdog | None = None
        self._workers: list[RayClient[Worker]] = []
        self._pending: dict[RayClient[Worker], RayReply] = {}
        self._roll_call: dict[RayClient[Worker], RayReply] = {}
        self._failed_starts = 0
        self._capacity = Capacity(self.settings.threads)
        self._server_memory = 0
        self._board = MetricsBoard(self._name)

    def workers(self) -> Sequence[RayClient[Worker]]:
        for client in self._answered(self._roll_call):
            with suppress(WorkerLostError):
                self._roll_call.pop(client).result()
        for client in [client for client in self._workers if client.is_lost]:
            self.dismiss(client)
        for client in self._answered(self._pending):
            self._welcome(client)
        if self._input_is_whole():
            self._request_workers()
        if self._held is None:
            self._capacity.watch_workers(len(self._workers))
        return self._workers

    def dismiss(self, worker: Any) -> None:
        if worker in self._workers:
            self._workers.remove(worker)
            ray.kill(worker.actor)  # it may only be slow, or out of reach
            # Workers often die together. An idle one would be found out only by a job, which would get the blame.
            self._roll_call = {client: self._roll_call.get(client) or client.locate() for client in self._workers}

    def wait(self, replies: Sequence[Any], seconds: float) -> Sequence[RayReply]:
        by_reference = {reply.reference: reply for reply in replies or self._pending.values()}
        if not by_reference:
            time.sleep(seconds)
            return []
        ray.wait(list(by_reference), timeout=seconds, fetch_local=False)
        ended, _ = ray.wait(list(by_reference), num_returns=len(by_reference), timeout=0, fetch_local=False)
        return [by_reference[reference] for reference in ended] if replies else []

    def restart_hosts(self) -> None:
        """Actors are never restarted by Ray, so an empty server can never be mistaken for the one that died."""
        self._end_hosts()
        # On one machine a process of its own would add nothing but its start and its memory.
        shares = len(live_nodes()) == 1
        numbers = range(len(self.settings.parts_by_catalogue))
        self._servers = [
            self._create(RaysgnsServer, "server", placement.for_host(), number, shares and number in numbers)
            for number in range(self.settings.num_servers)
        ]
        catalogues: list[RayClient[Any]] = [
            RayClient(self._servers[number].actor, "catalogue")
            if shares
            else self._create(RaysgnsCatalogue, "catalogue", placement.for_host(), number)
            for number in numbers
        ]
        self.hosts = ModelHosts(catalogues, self._servers, RayClient(catalogues[0].actor, "reader"))
        self._holders = [client.actor for client in (*self._servers, *(() if shares else catalogues))]
        self._watchdog = Watchdog(self._holders)
        self._server_memory = 0
        for worker in (*self._workers, *self._pending):
            worker.submit(Worker.connect, self.hosts)
        self._request_workers()
        self._capacity.await_server_node()

    def offer(self, head_starts: Sequence[HeadStart]) -> None:
        for worker in (*self._workers, *self._pending):
            worker.submit(Worker.offer, head_starts)

    def server_memory(self) -> int:
        if not self._server_memory:
            nodes = Counter(client.locate().result() for client in self._servers)
            memory = {node["NodeID"]: node["Resources"].get("memory", 0) for node in ray.nodes()}
            self._server_memory = int(min(memory[node] / servers for node, servers in nodes.items()))
        return self._server_memory

    def publish(self, metrics: Metrics) -> None:
        self._board.publish(metrics, len(self._workers))

    def close(self) -> None:
        self._end_hosts()
        for client in (*self._pending, *self._workers):
            ray.kill(client.actor)
        self._board.close()

    def _end_hosts(self) -> None:
        if self._watchdog:
            self._watchdog.stop()
        for actor in self._holders:
            ray.kill(actor)

    def _input_is_whole(self) -> bool:
        """Ray needs CPUs to compute a dataset's lost blocks again, so the workers make way until it has."""
        if time.monotonic() - self._input_seen < _INPUT_LOOK_SECONDS:
            return True
        if are_whole(self._sources):
            self._input_seen = time.monotonic()
            return True
        if self._workers or self._pending:
            log.warning("Blocks of the Ray Dataset were lost. The workers stop while Ray computes them again.")
        for client in (*self._pending, *self._workers):
            ray.kill(client.actor)
        self._workers = []
        self._pending = {}
        self._roll_call = {}
        return False

    def _answered(self, replies: dict[RayClient[Worker], RayReply]) -> list[RayClient[Worker]]:
        ended = set(self.wait(list(replies.values()), 0)) if replies else set()
        return [client for client, reply in replies.items() if reply in ended]

    def _create(self, actor_class: Any, role: Role, options: dict[str, Any], *arguments: Any) -> RayClient[Any]:
        self._started += 1
        # A lone worker has no legs, and starts sooner in a process that Ray has ready.
        if self.settings.num_workers > 1:
            options = options | {"runtime_env": {"env_vars": _DIRECT_CALLS}}
        named = actor_class.options(name=f"{self._name}-{role}-{self._started}", **options)
        return RayClient(named.remote(self.settings, *arguments), role)

    def _request_workers(self) -> None:
        """A caller's own CPUs serve as many workers as fit. If none fits, they serve one until another comes."""
        threads = self.settings.threads
        wanted = self.settings.num_workers
        held = self._held
        own = min(held.cpus // threads, wanted) if held else 0
        asked = {*self._workers, *self._pending}
        self._own_workers &= asked
        if options := placement.for_worker(threads, held):
            for _ in range(wanted - own - len(asked - self._own_workers)):
                self._request_worker(options, threads)
        if held is None:
            return
        if not own and (options is None or self._capacity.is_overdue(len(set(self._workers) - self._own_workers))):
            own = 1
            threads = max(held.cpus, 1)
        for _ in range(own - len(self._own_workers)):
            if threads < self.settings.threads:
                log.warning(_NO_ROOM, self.settings.threads, threads)
            self._own_workers.add(self._request_worker(placement.beside_caller(), threads))
        for worker in () if own else self._own_workers:
            self.dismiss(worker)

    def _request_worker(self, options: dict[str, Any], cpus: int) -> RayClient[Worker]:
        worker = self._create(RaysgnsWorker, "worker", options, self.hosts, cpus)
        self._pending[worker] = worker.locate()
        return worker

    def _welcome(self, client: RayClient[Worker]) -> None:
        try:
            self._pending.pop(client).result()
        except WorkerLostError as error:
            self._failed_starts += 1
            if self._failed_starts >= _MOST_FAILED_STARTS * self.settings.num_workers:
                raise TrainingError(
                    f"Workers keep dying as they start. Is raysgns installed on every node? {error}"
                ) from None
        else:
            self._workers.append(client)
            self._failed_starts = 0


def _read_ahead(config: Config, demand: Demand) -> list[tuple[ShardPlan, object]]:
    """For a Ray on this machine alone, whose start leaves cores idle. If this fails, the workers find out why."""
    cpus = usable_cpus()
    settings = Settings.of(config, *placement.default_workers([cpus], config.num_workers, config.threads))
    with suppress(RaysgnsError, OSError):
        if plans := demand.expected_plans(settings.num_workers):
            from raysgns.worker.ingest import Ingest  # which imports Numba

            at_once = max(cpus // settings.threads, 1)
            return run_on_threads(lambda plan: (plan, Ingest(plan, settings)), plans, at_once)
    return []


@contextmanager
def ray_runtime(config: Config, demand: Demand) -> Iterator[RayRuntime]:
    reading: list[Future[list[tuple[ShardPlan, object]]]] = []

    def begin_reading() -> None:
        reading.append(in_background(_read_ahead, config, demand))

    with ExitStack() as connection:
        with signals_kept_for_driver():
            connection.enter_context(connected(config.address, begin_reading))
        runtime = RayRuntime(config, demand)
        try:
            runtime.restart_hosts()
            if reading:
                runtime.offer([HeadStart(plan, RayRef(ingest)) for plan, ingest in reading.pop().result()])
            yield runtime
        finally:
            runtime.close()
