"""Starting, watching and replacing a run's actors on Ray."""

import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import ray
from ray.util import metrics

from raysgns.config import Config
from raysgns.errors import TrainingError
from raysgns.protocol.actors import ModelHosts, Worker
from raysgns.protocol.client import WorkerLostError
from raysgns.protocol.runtime import Metrics, Runtime
from raysgns.runtime.actors import RaysgnsCatalogue, RaysgnsServer, RaysgnsWorker
from raysgns.runtime.capacity import MARKET_LABEL, Capacity, live_nodes, settle_workers
from raysgns.runtime.clients import RayClient, RayReply, Role
from raysgns.runtime.connection import connected
from raysgns.runtime.shelter import sheltered

# A server takes no CPU, so that it fits beside a worker that takes them all, and on a head with
# none. It asks for a little memory so that the autoscaler does not take its node for idle.
_SERVER_OPTIONS = {
    "num_cpus": 0,
    "memory": 1 << 20,
    "label_selector": {MARKET_LABEL: "!spot"},
    "scheduling_strategy": "SPREAD",
}
_MOST_FAILED_STARTS = 5


class RayRuntime(Runtime):
    """Asks for one actor a shard. Those that do not fit stay pending, which is what makes an autoscaler add nodes."""

    def __init__(self, config: Config) -> None:
        self.settings = settle_workers(config)
        self._name, self._started = f"raysgns-{uuid.uuid4().hex[:8]}", 0
        self._servers: list[RayClient[Any]] = []
        self._holders: list[RayClient[Any]] = []  # the servers and the catalogue
        self._workers: list[RayClient[Worker]] = []
        self._pending: dict[RayClient[Worker], RayReply] = {}
        self._roll_call: dict[RayClient[Worker], RayReply] = {}
        self._failed_starts, self._capacity = 0, Capacity(self.settings.threads)
        self._server_memory = 0
        self._gauges = {
            name: metrics.Gauge(f"raysgns_{name}", description, ("run",)).set_default_tags({"run": self._name})
            for name, description in {
                "tokens_per_second": "Tokens trained a second in the last round.",
                "loss": "Mean loss in the last round.",
                "round_seconds": "Length of the last round.",
                "workers_alive": "Worker actors that are up.",
            }.items()
        }
        self._bytes = metrics.Counter("raysgns_bytes_moved", "Bytes pulled and pushed.", ("run",)).set_default_tags(
            {"run": self._name}
        )

    def workers(self) -> Sequence[RayClient[Worker]]:
        for client in self._answered(self._roll_call):
            with suppress(WorkerLostError):
                self._roll_call.pop(client).result()
        for client in [client for client in self._workers if client.is_lost]:
            self.dismiss(client)
        for client in self._answered(self._pending):
            self._welcome(client)
        self._request_workers()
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
        ray.wait(list(by_reference), timeout=seconds, fetch_local=False)
        ended, _ = ray.wait(list(by_reference), num_returns=len(by_reference), timeout=0, fetch_local=False)
        return [by_reference[reference] for reference in ended] if replies else []

    def restart_hosts(self) -> None:
        """Actors are never restarted by Ray, so an empty server can never be mistaken for the one that died."""
        for client in self._holders:
            ray.kill(client.actor)
        # On one machine a process of its own would add nothing but its start and its memory.
        shares = len(live_nodes()) == 1
        self._servers = [
            self._create(RaysgnsServer, "server", _SERVER_OPTIONS, number, shares and number == 0)
            for number in range(self.settings.num_servers)
        ]
        catalogue: RayClient[Any] = RayClient(self._servers[0].actor, "catalogue")
        if not shares:
            catalogue = self._create(RaysgnsCatalogue, "catalogue", _SERVER_OPTIONS)
        self.hosts, self._holders = ModelHosts(catalogue, self._servers), [*self._servers, catalogue]
        self._server_memory = 0
        for worker in (*self._workers, *self._pending):
            worker.submit(Worker.connect, self.hosts)
        self._request_workers()
        self._capacity.await_server_node()

    def server_memory(self) -> int:
        if not self._server_memory:
            nodes = Counter(client.locate().result() for client in self._servers)
            memory = {node["NodeID"]: node["Resources"].get("memory", 0) for node in ray.nodes()}
            self._server_memory = int(min(memory[node] / servers for node, servers in nodes.items()))
        return self._server_memory

    def publish(self, metrics: Metrics) -> None:
        values = metrics._asdict() | {"workers_alive": len(self._workers)}
        for name, gauge in self._gauges.items():
            gauge.set(values[name])
        if metrics.bytes_moved:  # a counter refuses zero
            self._bytes.inc(metrics.bytes_moved)

    def close(self) -> None:
        for client in (*self._pending, *self._workers, *self._holders):
            ray.kill(client.actor)
        self._gauges["workers_alive"].set(0)

    def _answered(self, replies: dict[RayClient[Worker], RayReply]) -> list[RayClient[Worker]]:
        ended = set(self.wait(list(replies.values()), 0)) if replies else set()
        return [client for client, reply in replies.items() if reply in ended]

    def _create(self, actor_class: Any, role: Role, options: dict[str, Any], *arguments: Any) -> RayClient[Any]:
        self._started += 1
        named = actor_class.options(name=f"{self._name}-{role}-{self._started}", **options)
        return RayClient(named.remote(self.settings, *arguments), role)

    def _request_workers(self) -> None:
        for _ in range(self.settings.num_workers - len(self._workers) - len(self._pending)):
            worker = self._create(RaysgnsWorker, "worker", {"num_cpus": self.settings.threads}, self.hosts)
            self._pending[worker] = worker.locate()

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


@contextmanager
def ray_runtime(config: Config) -> Iterator[RayRuntime]:
    with ExitStack() as connection:
        with sheltered():
            connection.enter_context(connected(config.address))
        runtime = RayRuntime(config)
        try:
            runtime.restart_hosts()
            yield runtime
        finally:
            runtime.close()
