"""A cluster in this process: real workers and servers, with a made-up clock and faults on demand."""

import random
from contextlib import nullcontext
from time import perf_counter
from types import SimpleNamespace

from raysgns import runtime
from raysgns.driver import dispatcher, loop
from raysgns.protocol.actors import ModelHosts
from raysgns.protocol.client import Client, PayloadLostError, ServerLostError, WorkerLostError, perform
from raysgns.server.catalogue import KeyCatalogue
from raysgns.server.server import RowServer
from raysgns.settings import Settings
from raysgns.worker.worker import ShardWorker


class Payload:
    def __init__(self, value, maker):
        self._value, self._maker = value, maker

    def fetch(self):
        if self._maker.is_node_lost:
            raise PayloadLostError("Its node is gone.")
        return self._value


class Call:
    def __init__(self, actor, method, arguments):
        self.actor, self.method, self.arguments = actor, method, arguments
        self.payloads, self._error = (), None
        self._hosts = actor.cluster.hosts  # a busy worker hears of new ones only after this call

    def run(self):
        actor = self.actor
        try:
            if actor.is_dead:
                raise (ServerLostError if actor.is_server else WorkerLostError)("It was killed.")
            if not actor.is_server:
                actor.target.connect(self._hosts)
            arguments = [value.fetch() if isinstance(value, Payload) else value for value in self.arguments]
            self._value, payloads = perform(actor.target, self.method, arguments)
            self.payloads = [Payload(value, actor) for value in payloads]
        except Exception as error:
            self._error = error

    def result(self):
        if self._error:
            self.actor.is_known_dead = self.actor.is_dead
            raise self._error
        return self._value


class Actor(Client):
    """A server answers at once. A worker answers when the driver waits, and not before `frozen_until`."""

    def __init__(self, cluster, target):
        self.cluster, self.target, self.is_server = cluster, target, not isinstance(target, ShardWorker)
        self.is_dead = self.is_known_dead = self.is_node_lost = False
        self.frozen_until = 0

    def send(self, method, arguments, payloads=0):
        call = Call(self, method, arguments)
        self.cluster.calls.append(call)
        self.cluster.fault(call)
        if self.is_server:
            call.run()
        return call


class SimulatedCluster:
    """Takes Ray's place in every run with `use_ray`. `fault` sees each call as it is made."""

    def __init__(self, monkeypatch, room, fault=lambda call: None):
        self.room, self.fault = room, fault
        self.now, self.calls, self.alive, self._random = 0.0, [], [], random.Random(0)
        open_runtime = runtime.open_runtime
        monkeypatch.setattr(
            runtime, "open_runtime", lambda config: (self._open if config.use_ray else open_runtime)(config)
        )
        for module in (dispatcher, loop):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now, perf_counter=perf_counter))

    def _open(self, config):
        self.settings, self.calls, self.alive = Settings.of(config, config.num_workers, config.threads), [], []
        self.restart_hosts()
        return nullcontext(self)

    def workers(self):
        self.alive = [worker for worker in self.alive if not worker.is_known_dead]
        while len(self.alive) < min(self.room, self.settings.num_workers):
            self.alive.append(Actor(self, ShardWorker(self.settings, self.hosts)))
        return self.alive

    def dismiss(self, worker):
        worker.is_dead = worker.is_known_dead = True

    def wait(self, calls, seconds):
        ready = [call for call in calls if call.actor.is_dead or call.actor.frozen_until <= self.now]
        self.now += 0.01 if ready else seconds
        assert self.now < 5_000, "The run hangs."
        ended = self._random.sample(ready, min(len(ready), 1))
        for call in ended:
            call.run()
        return ended

    def restart_hosts(self):
        self.servers = [Actor(self, RowServer(self.settings, number)) for number in range(self.settings.num_servers)]
        self.hosts = ModelHosts(Actor(self, KeyCatalogue(self.settings)), self.servers)

    def server_memory(self):
        return 1 << 40

    def publish(self, metrics):
        """There is no one to collect them."""

    def count(self, method):
        return sum(call.method == method for call in self.calls)
