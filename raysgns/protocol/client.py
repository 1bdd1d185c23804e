"""Typed calls to an actor, wherever it lives: `catalogue.ask(Catalogue.admit, seed)`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar, TypeVarTuple

Actor = TypeVar("Actor")
Result = TypeVar("Result")
Payload = TypeVar("Payload")
Arguments = TypeVarTuple("Arguments")


class WorkerLostError(Exception):
    """A worker died. Its work can be done again elsewhere."""


class PayloadLostError(Exception):
    """A worker's result went down with its node before a server had fetched it."""


class ServerLostError(Exception):
    """A server or the catalogue died. The run must go back to its last checkpoint."""


class Parcel(NamedTuple, Generic[Result, Payload]):
    """A small result for the caller, and large payloads that the caller only passes on."""

    result: Result
    payloads: Sequence[Payload]


class Ref(Generic[Payload]):
    """The type of a payload that has not been fetched. What it really is, is the runtime's affair."""


class Reply(ABC, Generic[Result, Payload]):
    """The answer to a call, which may still be running."""

    payloads: Sequence[Ref[Payload]]

    @abstractmethod
    def result(self) -> Result:
        """Waits for it. Raises what the call raised, or one of the errors above."""


class Client(ABC, Generic[Actor]):
    """Methods are named by those of actors.py, so that mypy checks each call's arguments and result."""

    @abstractmethod
    def send(self, method: str, arguments: Sequence[Any], payloads: int = 0) -> Reply[Any, Any]:
        """The transport, which each runtime provides. Only this class calls it."""

    def submit(self, method: Callable[[Actor, *Arguments], Result], *arguments: *Arguments) -> Reply[Result, None]:
        return self.send(method.__name__, arguments)

    def ask(self, method: Callable[[Actor, *Arguments], Result], *arguments: *Arguments) -> Result:
        return self.submit(method, *arguments).result()

    def order(
        self, method: Callable[[Actor, *Arguments], Parcel[Result, Payload]], payloads: int, *arguments: *Arguments
    ) -> Reply[Result, Payload]:
        """Starts a method that makes this many payloads."""
        return self.send(method.__name__, arguments, payloads)

    def deliver(
        self, method: Callable[[Actor, Payload, *Arguments], None], payload: Ref[Payload], *arguments: *Arguments
    ) -> Reply[None, None]:
        """Starts a method on a payload, which the actor fetches from where it was made."""
        return self.send(method.__name__, (payload, *arguments))

    def run_beside(
        self, function: Callable[["Client[Actor]", *Arguments], Result], *arguments: *Arguments
    ) -> Reply[Result, None]:
        """Runs a function in the actor's own process, with a client of that actor as its first argument."""
        return self.send(_BESIDE, (function, *arguments))


_BESIDE = "<beside>"


def perform(actor: object, method: str, arguments: Sequence[Any]) -> Parcel[Any, Any]:
    """The actor's side of `Client.send`."""
    if method == _BESIDE:
        return Parcel(arguments[0](LocalClient(actor), *arguments[1:]), ())
    value = getattr(actor, method)(*arguments)
    return value if isinstance(value, Parcel) else Parcel(value, ())


class Finished(Reply[Result, Any]):
    """The answer to a call that ran in this process."""

    def __init__(self, result: Result, payloads: Sequence[Any] = ()) -> None:
        self._result, self.payloads = result, payloads

    def result(self) -> Result:
        return self._result


class LocalClient(Client[Actor]):
    def __init__(self, actor: Actor) -> None:
        self._actor = actor

    def send(self, method: str, arguments: Sequence[Any], payloads: int = 0) -> Reply[Any, Any]:
        return Finished(*perform(self._actor, method, arguments))
