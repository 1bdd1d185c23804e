"""Workers and servers as Ray actors."""

import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from raysgns.runtime.connection import connected  # isort: skip (it sets what Ray reads on import)

import pyarrow as pa
import ray
from ray.util import metrics

from raysgns.config import Config
from raysgns.errors import TrainingError
from raysgns.protocol.messages import Call, Link, Metrics, WorkerLostError
from raysgns.runtime.capacity import MARKET_LABEL, Capacity, settle_workers
from raysgns.runtime.links import ActorCall, ActorLink, serve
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


class _Host:
    """Kernels are imported here and never sent: a pickled Numba function loses its cache."""

    def __init__(self, target: object) -> None:
        from raysgns.vocab.index import KeyIndex

        self._target = target
        # A first kernel call takes about a second. Here all actors make theirs at once, and not one after another.
        KeyIndex.of(pa.array([0]))

    def call(self, method: str, payloads: int, *arguments: Any) -> Any:
        return serve(self._target, method, payloads, arguments)

    def node(self) -> str:
        return str(ray.get_runtime_context().get_node_id())


@ray.remote
class RaysgnsServer(_Host):
    def __init__(self, config: Config, number: int) -> None:
        from raysgns.server.server import Server

        super().__init__(Server(config, number))


@ray.remote
class RaysgnsWorker(_Host):
    def __init__(self, config: Config, servers: Sequence[Link]) -> None:
        from raysgns.worker.worker import Worker

        super().__init__(Worker(config, servers))


class RayRuntime:
    """Asks for one actor a shard. Those that do not fit stay pending, which is what makes an autoscaler add nodes."""

    def __init__(self, config: Config) -> None:
        self.config = settle_workers(config)
        self._name, self._started = f"raysgns-{uuid.uuid4().hex[:8]}", 0
        self.servers: Sequence[ActorLink] = []
        self._workers: list[ActorLink] = []
        self._pending: dict[ActorLink, ActorCall] = {}
        self._roll_call: dict[ActorLink, ActorCall] = {}
        self._failed_starts, self._capacity = 0, Capacity(self.config)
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

    def workers(self) -> Sequence[Link]:
        for link in self._answered(self._roll_call):
            with suppress(WorkerLostError):
                self._roll_call.pop(link).result()
        for link in [link for link in self._workers if link.is_lost]:
            self.dismiss(link)
        for link in self._answered(self._pending):
            self._welcome(link)
        self._request_workers()
        self._capacity.watch_workers(len(self._workers))
        return self._workers

    def dismiss(self, worker: Any) -> None:
        if worker in self._workers:
            self._workers.remove(worker)
            ray.kill(worker.actor)  # it may only be slow, or out of reach
            # Workers often die together. An idle one would be found out only by a job, which would get the blame.
            self._roll_call = {link: self._roll_call.get(link) or link.locate() for link in self._workers}

    def wait(self, calls: Sequence[Any], seconds: float) -> Sequence[Call]:
        by_reference = {call.reference: call for call in calls or self._pending.values()}
        ray.wait(list(by_reference), timeout=seconds, fetch_local=False)
        ended, _ = ray.wait(list(by_reference), num_returns=len(by_reference), timeout=0, fetch_local=False)
        return [by_reference[reference] for reference in ended] if calls else []

    def restart_servers(self) -> None:
        """Actors are never restarted by Ray, so an empty server can never be mistaken for the one that died."""
        for link in self.servers:
            ray.kill(link.actor)
        self.servers = [
            ActorLink(self._create(RaysgnsServer, "server", _SERVER_OPTIONS, self.config, number), is_server=True)
            for number in range(self.config.num_servers)
        ]
        self._server_memory = 0
        for link in (*self._workers, *self._pending):
            link.submit("connect", self.servers)
        self._request_workers()
        self._capacity.await_server_node()

    def server_memory(self) -> int:
        if not self._server_memory:
            nodes = Counter(link.locate().result() for link in self.servers)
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
        for link in (*self._pending, *self._workers, *self.servers):
            ray.kill(link.actor)
        self._gauges["workers_alive"].set(0)

    def _answered(self, calls: dict[ActorLink, ActorCall]) -> list[ActorLink]:
        ended = set(self.wait(list(calls.values()), 0)) if calls else set()
        return [link for link, call in calls.items() if call in ended]

    def _create(self, actor_class: Any, role: str, options: dict[str, Any], *arguments: Any) -> Any:
        self._started += 1
        return actor_class.options(name=f"{self._name}-{role}-{self._started}", **options).remote(*arguments)

    def _request_workers(self) -> None:
        for _ in range((self.config.num_workers or 1) - len(self._workers) - len(self._pending)):
            actor = self._create(RaysgnsWorker, "worker", {"num_cpus": self.config.threads}, self.config, self.servers)
            link = ActorLink(actor, is_server=False)
            self._pending[link] = link.locate()

    def _welcome(self, link: ActorLink) -> None:
        try:
            self._pending.pop(link).result()
        except WorkerLostError as error:
            self._failed_starts += 1
            if self._failed_starts >= _MOST_FAILED_STARTS * (self.config.num_workers or 1):
                raise TrainingError(
                    f"Workers keep dying as they start. Is raysgns installed on every node? {error}"
                ) from None
        else:
            self._workers.append(link)
            self._failed_starts = 0


@contextmanager
def ray_runtime(config: Config) -> Iterator[RayRuntime]:
    with ExitStack() as connection:
        with sheltered():
            connection.enter_context(connected(config.address))
        runtime = RayRuntime(config)
        try:
            runtime.restart_servers()
            yield runtime
        finally:
            runtime.close()
