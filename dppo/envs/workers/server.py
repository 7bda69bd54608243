"""A clean process from which a rank's workers are forked. The rank itself has threads, torch and MPI.

It has imported dppo's own side of a worker, so that a new one takes milliseconds. It never imports a user's code, whose
connections and generators all workers would then share.
"""

import contextlib
import ctypes
import gc
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import time
from functools import partial

from dppo.parallel.connect import without_rank_variables
from dppo.parallel.signals import STOP_SIGNALS

_NUMBER = struct.Struct("i")
_FORK = 0
_PR_SET_PDEATHSIG = 1
_SECONDS_TO_CLOSE = 1.0
_START = """
import dppo.envs.workers.choice
from dppo.envs.workers import server, serving
if descriptors := server.fork_on_request():
    serving.serve(*descriptors)
"""
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Server:
    """The rank's side. Each worker leads a process group, which holds whatever its simulators start."""

    running: "Server | None" = None

    def __init__(self) -> None:
        self.socket, theirs = socket.socketpair()
        variables = without_rank_variables(dict(os.environ)) | dict.fromkeys(_THREADS, "1")
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _START, str(theirs.fileno())],
                env=variables | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    @classmethod
    def get(cls) -> "Server":
        if not cls.running or cls.running.process.poll() is not None:
            cls.stop()
            cls.running = cls()
        return cls.running

    @classmethod
    def stop(cls) -> None:
        """It ends any workers that are left."""
        if server := cls.running:
            cls.running = None
            with server.socket, contextlib.suppress(OSError):
                server.socket.shutdown(socket.SHUT_RDWR)
            server.process.wait()

    def fork(self, descriptors: list[int]) -> int | None:
        """Returns the worker's id, or None if the server has died."""
        return self._ask(_FORK, descriptors)

    def end(self, worker: int) -> int | None:
        """Kills the worker's group. Returns its exit code, which is negative for a signal."""
        _kill_group(worker)
        return self._ask(worker, [])

    def _ask(self, number: int, descriptors: list[int]) -> int | None:
        try:
            socket.send_fds(self.socket, [_NUMBER.pack(number)], descriptors)
            return int(_NUMBER.unpack(self.socket.recv(_NUMBER.size))[0])
        except (OSError, struct.error):
            self.process.kill()
            self.process.wait()
            return None


def fork_on_request() -> list[int] | None:
    """The server's side. Returns in each worker with its descriptors, and in the server once the rank has gone."""
    rank, parent, workers = socket.socket(fileno=int(sys.argv[1])), os.getppid(), set[int]()
    for number in STOP_SIGNALS:  # a scheduler signals every process, and the run is yet to be saved
        signal.signal(number, lambda *_: None)
    gc.freeze()  # or each worker would copy the pages that its collector walks
    with contextlib.suppress(OSError, struct.error):
        while os.getppid() == parent:  # a fork of the rank may hold the socket open
            if not select.select([rank], [], [], 0.5)[0]:
                continue
            request, descriptors, *_ = socket.recv_fds(rank, _NUMBER.size, 2)
            if (worker := _NUMBER.unpack(request)[0]) != _FORK:
                workers.discard(worker)
                answer = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
            elif answer := os.fork():
                os.setpgid(answer, answer)
                workers.add(answer)
                for descriptor in descriptors:
                    os.close(descriptor)
            else:
                rank.close()
                _become_worker(descriptors)
                return descriptors
            rank.send(_NUMBER.pack(answer))
    time.sleep(_SECONDS_TO_CLOSE * bool(workers))
    for worker in workers:
        _kill_group(worker)
    os._exit(0)


def _become_worker(descriptors: list[int]) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # What an env starts must not hold the socket, whose end tells the rank of a crash.
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    os.register_at_fork(after_in_child=partial(_become_helper, descriptors[0]))


def _become_helper(descriptor: int) -> None:
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), descriptor, inheritable=False)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _kill_group(worker: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(worker, signal.SIGKILL)
