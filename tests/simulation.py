"""A cluster in this process: real workers and servers, with a made-up clock and faults on demand."""

import random
from contextlib import nullcontext
from time import perf_counter
from types import SimpleNamespace

from raysgns import runtime
from raysgns.driver import dispatcher, loop
from raysgns.options.settings import Settings
from raysgns.protocol.actors import ModelHosts
from raysgns.protocol.client import Client, ServerLostError, WorkerLostError, perform
from raysgns.server.catalogue import KeyCatalogue
from raysgns.server.reader import InputReader
from raysgns.server.server import RowServer
from raysgns.worker.worker import ShardWorker


class Call:
    def __init__(self, actor, method, arguments):
        self.actor, self.method, self.arguments = actor, method, arguments
        self._error, self._has_run = None, False
        self._hosts = actor.cluster.hosts  # a busy worker hears of new ones only after this call

    def run(self):
        if self._has_run:
            return
        while self.actor.queue and (earlier := self.actor.queue.pop(0)) is not self:
            earlier._run()
        self._run()

    def _run(self):
        actor, self._has_run = self.actor, True
        try:
            if actor.is_dead:
                raise (ServerLostError if actor.is_server else WorkerLostError)("It was killed.")
            if not actor.is_server:
                actor.cluster.at_work = actor
                actor.target.connect(self._hosts)
            self._value = perform(actor.target, self.method, self.arguments)
        except Exception as error:
            self._error = error
        if not actor.is_server:
            actor.cluster.at_work = None

    def result(self):
        if self._error:
            self.actor.is_known_dead = self.actor.is_dead
            raise self._error
        return self._value


class Actor(Client):
    """A server answers at once. A worker answers when the driver waits, and not before `frozen_until`."""

    def __init__(self, cluster, target):
        self.cluster, self.target, self.is_server = cluster, target, not isinstance(target, ShardWorker)
        self.is_dead = self.is_known_dead = False
        self.frozen_until, self.queue = 0, []  # a worker takes its calls in order

    def send(self, method, arguments):
        call = Call(self, method, arguments)
        self.cluster.calls.append(call)
        self.cluster.fault(call)
        if self.cluster.at_work and self.cluster.at_work.is_dead:
            raise WorkerLostError("It was killed between two of its calls.")
        if self.is_server:
            call.run()
        else:
            self.queue.append(call)
        return call


class SimulatedCluster:
    """Takes Ray's place in every run with `use_ray`. `fault` sees each call as it is made."""

    def __init__(self, monkeypatch, room, fault=lambda call: None):
        self.room, self.fault = room, fault
        self.now, self.calls, self.alive, self._random = 0.0, [], [], random.Random(0)
        self.at_work = None  # the worker whose job is running
        open_runtime = runtime.open_runtime
        monkeypatch.setattr(
            runtime,
            "open_runtime",
            lambda config, demand: (self._open if config.use_ray else open_runtime)(config, demand),
        )
        for module in (dispatcher, loop):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now, perf_counter=perf_counter))

    def _open(self, config, demand):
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
        numbers = range(len(self.settings.parts_by_catalogue))
        catalogues = [Actor(self, KeyCatalogue(self.settings, number)) for number in numbers]
        self.hosts = ModelHosts(catalogues, self.servers, Actor(self, InputReader(self.settings)))

    def server_memory(self):
        return 1 << 40

    def publish(self, metrics):
        """There is no one to collect them."""

    def count(self, method):
        return sum(call.method == method for call in self.calls)
