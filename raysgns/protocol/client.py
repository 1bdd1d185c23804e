"""Typed calls to an actor, wherever it lives: `server.ask(Server.decay, factor)`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar, TypeVarTuple

Actor = TypeVar("Actor")
Result = TypeVar("Result")
Payload = TypeVar("Payload")
Arguments = TypeVarTuple("Arguments")


class WorkerLostError(Exception):
    """A worker died. Its work can be done again elsewhere."""


class ServerLostError(Exception):
    """A server or a catalogue died. The run must go back to its last checkpoint."""


class Ref(Generic[Payload]):
    """A large value that the driver only passes on. This kind holds it, and Ray's kind leaves it where it was made."""

    def __init__(self, payload: Payload) -> None:
        self._payload: Any = payload

    def fetch(self) -> Payload:
        return self._payload  # type: ignore[no-any-return]

    def fetch_if_kept(self) -> Payload | None:
        """For what can be made again. It is None if its maker is lost, or does not answer."""
        return self.fetch()


MakeRef = Callable[[Any], Ref[Any]]


class Reply(ABC, Generic[Result]):
    """The answer to a call, which may still be running."""

    @abstractmethod
    def result(self) -> Result:
        """Waits for it. Raises what the call raised, or one of the errors above."""


def gather(replies: Iterable[Reply[Result]]) -> list[Result]:
    """Every call is made before any is waited for."""
    return [reply.result() for reply in list(replies)]


class Client(ABC, Generic[Actor]):
    """Methods are named by those of actors.py, so that mypy checks each call's arguments and result."""

    @abstractmethod
    def send(self, method: str, arguments: Sequence[Any]) -> Reply[Any]:
        """The transport, which each runtime provides. Only this class calls it."""

    def submit(self, method: Callable[[Actor, *Arguments], Result], *arguments: *Arguments) -> Reply[Result]:
        return self.send(method.__name__, arguments)

    def ask(self, method: Callable[[Actor, *Arguments], Result], *arguments: *Arguments) -> Result:
        return self.submit(method, *arguments).result()

    def run_beside(
        self, function: Callable[["Client[Actor]", *Arguments], Result], *arguments: *Arguments
    ) -> Reply[Result]:
        """Runs a function in the actor's own process, with a client of that actor as its first argument."""
        return self.send(_BESIDE, (function, *arguments))


_BESIDE = "<beside>"


def perform(actor: object, method: str, arguments: Sequence[Any]) -> Any:
    """The actor's side of `Client.send`."""
    if method == _BESIDE:
        return arguments[0](LocalClient(actor), *arguments[1:])
    return getattr(actor, method)(*arguments)


class Finished(Reply[Result]):
    """The answer to a call that ran in this process."""

    def __init__(self, result: Result) -> None:
        self._result = result

    def result(self) -> Result:
        return self._result


class LocalClient(Client[Actor]):
    def __init__(self, actor: Actor) -> None:
        self._actor = actor

    def send(self, method: str, arguments: Sequence[Any]) -> Reply[Any]:
        return Finished(perform(self._actor, method, arguments))
