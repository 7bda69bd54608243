"""Notes every MPI call of a World, whichever of its methods makes it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dppo.parallel.world import World


@dataclass(frozen=True)
class Call:
    kind: str
    size: int
    """Bytes of its largest buffer on this rank."""
    compute: float
    """Seconds since the previous call was completed."""


class Tap:
    """Takes the place of the world's communicator."""

    def __init__(self, world: World) -> None:
        self.comm, self.wait = world.comm, world.wait
        self.calls: list[Call] = []
        self.free_since = time.perf_counter()
        self.slowness = 1
        """A rank above 1 spins before each call, as if its core were so many times slower."""
        vars(world).update(comm=self, wait=self._wait)

    def resume(self) -> None:
        """After a pause that was no work."""
        self.free_since = time.perf_counter()

    def take(self) -> list[Call]:
        calls, self.calls = self.calls, []
        return calls

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        method = getattr(self.comm, kind)

        def call(*arguments: Any, **keywords: Any) -> Any:
            until = self.free_since + self.slowness * (time.perf_counter() - self.free_since)
            while time.perf_counter() < until:
                pass
            self.calls.append(Call(kind, _bytes(arguments), time.perf_counter() - self.free_since))
            return method(*arguments, **keywords)

        setattr(self, kind, call)
        return call

    def _wait(self, *arguments: Any, **keywords: Any) -> None:
        self.wait(*arguments, **keywords)
        self.free_since = time.perf_counter()


def _bytes(value: Any) -> int:
    if isinstance(value, tuple):
        return max(map(_bytes, value), default=0)
    return len(value) if isinstance(value, bytes | bytearray) else getattr(value, "nbytes", 0)
