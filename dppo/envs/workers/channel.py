"""Messages between a rank and one of its workers. Their arrays go through shared memory, and the rest by a socket."""

import mmap
import os
import pickle
import struct
import tempfile
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

_COUNTER = struct.Struct("q")


def anonymous_file() -> int:
    """It has no name, so it is gone with its last user, however that ends."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("dppo-envs")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, mmap.PAGESIZE)
    return descriptor


class Channel:
    """The two sides take turns, so one block of memory serves both ways. It owns the descriptors."""

    def __init__(self, socket: int, file: int) -> None:
        self.connection, self._file, self._memory = Connection(socket), file, mmap.mmap(file, 0)

    @property
    def beats(self) -> int:
        """How often the worker has shown progress."""
        return int(_COUNTER.unpack_from(self._memory)[0])

    def beat(self) -> None:
        _COUNTER.pack_into(self._memory, 0, self.beats + 1)

    def send(self, message: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        rest = cloudpickle.dumps(message, pickle.HIGHEST_PROTOCOL, buffers.append)
        arrays = [buffer.raw() for buffer in buffers]
        self._make_room(sizes := [len(array) for array in arrays])
        for array in arrays:
            self._memory.write(array)
        self.connection.send_bytes(pickle.dumps((sizes, rest)))

    def receive(self) -> Any:
        sizes, rest = pickle.loads(self.connection.recv_bytes())
        self._make_room(sizes)
        return pickle.loads(rest, buffers=[bytearray(self._memory.read(size)) for size in sizes])

    def close(self) -> None:
        self.connection.close()
        self._memory.close()
        os.close(self._file)

    def _make_room(self, sizes: list[int]) -> None:
        if (needed := _COUNTER.size + sum(sizes)) > len(self._memory):
            if needed > os.fstat(self._file).st_size:
                os.ftruncate(self._file, 2 * needed)
            self._memory.close()
            self._memory = mmap.mmap(self._file, 0)
        self._memory.seek(_COUNTER.size)
