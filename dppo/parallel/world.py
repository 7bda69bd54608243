"""The ranks of a job and the few ways in which they talk.

Every call is non-blocking and polled, which lets a waiting rank prove that it is alive, notice
that another is not, and give its core away.
"""

import os
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from dppo.errors import InputError

_YIELD_SECONDS = 0.05
_CROWD, _NAP_IN_A_CROWD = 8, 0.0003  # ranks on each core
_PIECE_BYTES = 1 << 30  # MPI counts are 32-bit
_DATA, _STOP = 1, 2


class AgreedInputError(InputError):
    """Bad input that every rank knows of, so that all can leave in order."""


class World:
    """Wraps an MPI communicator; without one it is a world of one process."""

    least_nap = 0.0

    def __init__(self, comm: Any = None) -> None:
        self.comm = comm
        self.rank: int = comm.Get_rank() if comm else 0
        self.size: int = comm.Get_size() if comm else 1
        self.wait_seconds = 0.0
        self.on_wait: Callable[[], None] = lambda: None
        self._work: Callable[[], bool] | None = None

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    def allreduce(self, array: np.ndarray, operation: Literal["sum", "max"]) -> np.ndarray:
        """Sum only integers: a float sum depends on the number of ranks."""
        if self.size == 1:
            return array
        from mpi4py import MPI

        result = np.empty_like(array)  # in place, Open MPI would take its slowest algorithm
        self.wait(self.comm.Iallreduce(array, result, MPI.SUM if operation == "sum" else MPI.MAX))
        return result

    def allreduce_tensor(self, tensor: Any, operation: Literal["sum", "max"]) -> Any:
        """Uses up its argument. It passes through the host, so MPI need know nothing of GPUs."""
        if self.size == 1:
            return tensor
        import torch

        staged = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=tensor.is_cuda).copy_(tensor)
        staged.numpy()[...] = self.allreduce(staged.numpy(), operation)
        return tensor.copy_(staged, non_blocking=True)

    def any(self, flag: bool) -> bool:
        return bool(self.allreduce(np.array([flag], np.int64), "max")[0])

    def barrier(self) -> None:
        self.any(False)

    def broadcast(self, value: Any, root: int = 0, on_poll: Callable[[], None] | None = None) -> Any:
        if self.size == 1:
            return value
        data = bytearray(pickle.dumps(value) if self.rank == root else b"")
        length = np.array([len(data)], np.int64)
        self.wait(self.comm.Ibcast(length, root), on_poll)
        if self.rank != root:
            data = bytearray(int(length[0]))
        for piece in _pieces(data):
            self.wait(self.comm.Ibcast(piece, root))
        return value if self.rank == root else pickle.loads(data)

    def allgather(self, value: Any) -> list[Any]:
        """Its cost grows with the ranks, so it has no place in each iteration."""
        if self.size == 1:
            return [value]
        data = np.frombuffer(pickle.dumps(value), np.uint8)
        lengths = np.empty(self.size, np.int64)
        self.wait(self.comm.Iallgather(np.array([len(data)], np.int64), lengths))
        everything = np.empty(lengths.sum(), np.uint8)
        self.wait(self.comm.Iallgatherv(data, (everything, lengths.tolist())))
        return [pickle.loads(part.tobytes()) for part in np.split(everything, lengths.cumsum()[:-1])]

    def send(self, value: Any, destination: int) -> None:
        """Returns only once the receiver has asked, so that unread messages can't pile up there."""
        data = bytearray(pickle.dumps(value))
        self.wait(self.comm.Issend(np.array([len(data)], np.int64), destination, _DATA))
        for piece in _pieces(data):
            self.wait(self.comm.Isend(piece, destination, _DATA))

    def receive(self, source: int) -> Any:
        length = np.empty(1, np.int64)
        self.wait(self.comm.Irecv(length, source, _DATA))
        data = bytearray(int(length[0]))
        for piece in _pieces(data):
            self.wait(self.comm.Irecv(piece, source, _DATA))
        return pickle.loads(data)

    def ask_root_to_stop(self) -> None:
        """For a rank that takes no part in the iterations."""
        self.comm.Isend(b"", 0, _STOP).Free()

    def was_asked_to_stop(self) -> bool:
        if self.size == 1 or not self.comm.Iprobe(tag=_STOP):
            return False
        self.wait(self.comm.Irecv(bytearray(), tag=_STOP))
        return True

    def first(self, count: int) -> "World | None":
        """The world of the first `count` ranks, or None on the others."""
        if count >= self.size:
            return self
        self.barrier()  # Split blocks, so all must have arrived
        world = World(self.comm.Split(int(self.rank >= count), self.rank))
        world.on_wait = self.on_wait
        return world if self.rank < count else None

    @contextmanager
    def agreeing_on_input(self) -> Iterator[None]:
        """Raises on every rank the first InputError of any. The block must hold no collective."""
        found: InputError | None = None
        try:
            yield
        except InputError as error:
            found = error
        first = int(-self.allreduce(np.array([-self.rank if found else -self.size], np.int64), "max")[0])
        if first < self.size:
            message = self.broadcast(str(found), first)
            raise AgreedInputError(f"{message} (on rank {first})" if first else message) from found

    @contextmanager
    def meanwhile(self, work: Callable[[], bool]) -> Iterator[None]:
        """Calls `work` in place of waiting, until it returns False. It must make no collective."""
        self._work = work
        try:
            yield
        finally:
            self._work = None

    def wait(self, request: Any, on_poll: Callable[[], None] | None = None) -> None:
        while self._work and not request.Test():
            if not self._work():
                self._work = None
        start = now = time.perf_counter()
        while not request.Test():
            if nap := max(nap_seconds(now - start), World.least_nap):
                time.sleep(nap)
            else:
                os.sched_yield()
            self.on_wait()
            if on_poll:
                on_poll()
            now = time.perf_counter()
        self.wait_seconds += time.perf_counter() - start


def note_share_of_cores(cores: float) -> None:
    """Where many ranks share a core, those that poll without a nap keep it from the one that they wait for."""
    World.least_nap = _NAP_IN_A_CROWD if cores <= 1 / _CROWD else 0.0


def nap_seconds(waited: float) -> float:
    """How long a rank that has waited this long sleeps between polls."""
    return 0.0 if waited < _YIELD_SECONDS else min(waited / 500, 0.002)


def _pieces(data: bytearray) -> list[memoryview]:
    return [memoryview(data)[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES)]
