"""A rank's hold on one worker."""

import contextlib
import math
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dppo import plugins
from dppo.envs.workers import serving
from dppo.envs.workers.channel import Channel, anonymous_file
from dppo.envs.workers.server import Server
from dppo.envs.workers.serving import Call, Raised
from dppo.errors import MakeEnvError, TrainingError
from dppo.parallel.connect import without_rank_variables
from dppo.parallel.watchdog import START_UP_SECONDS, beat

TICK_SECONDS = 0.05
SECONDS_TO_CLOSE = 30.0
REPEATS = 3
"""Of a fault at one place, after which it is taken for certain."""


class WorkerError(TrainingError):
    """A worker has died, hung or raised. The message goes on from `a worker`."""

    def __init__(self, what: str, raised: Raised | None = None, is_hang: bool = False) -> None:
        super().__init__(what)
        self.raised, self.is_hang = raised, is_hang

    def raise_if_ours(self, also_from_making: bool = False) -> None:
        """An error that dppo has explained would only come again. A simulator that can't start may yet do so."""
        error = self.raised and self.raised.error
        if error and (also_from_making or not isinstance(error, MakeEnvError)):
            raise error from None

    def as_final(self, name: str) -> TrainingError:
        cause = f"\n{self.raised.traceback}" if self.raised else ""
        advice = " If it was only slow, raise --hang-timeout." * self.is_hang
        return TrainingError(
            f"a worker of {name} {self}, and so did each one that replaced it.{advice}{cause}"
        )


class Process:
    """It has one list of calls under way at a time."""

    def __init__(self, hang_timeout: float) -> None:
        self.hang_timeout = hang_timeout or math.inf
        ours, theirs = socket.socketpair()
        with theirs:
            file, pid = anonymous_file(), None
            self.channel = Channel(ours.detach(), file)
            for _ in range(2):  # the server may just have been killed
                self.server = Server.get()
                if pid := self.server.fork([theirs.fileno(), file]):
                    break
        if not pid:
            self.channel.close()
            raise TrainingError("no env worker could be started. --env-workers 0 trains without them.")
        self.pid, self.is_ended, self.final_beats = pid, False, 0
        surroundings = os.getcwd(), sys.path, plugins.import_folders, without_rank_variables(dict(os.environ))
        try:
            self.call(serving.settle, *surroundings, sys.stdout is sys.stderr, is_starting=True)
        except BaseException:
            self.end()
            raise

    def fileno(self) -> int:
        return self.channel.connection.fileno()

    def send(self, calls: Sequence[Call] | None, is_starting: bool = False) -> None:
        """Imports and simulators may take long to start. None tells the worker to close its envs."""
        self.patience = max(self.hang_timeout, START_UP_SECONDS * is_starting)
        self._beats, self._silence, self._last_look = self.channel.beats, 0.0, time.monotonic()
        with contextlib.suppress(ConnectionError):  # `receive` finds it dead
            self.channel.send(calls)

    def has_hung(self) -> bool:
        """Call it at every tick. A very late one means that the rank was busy or suspended."""
        now, beats = time.monotonic(), self.channel.beats
        self._silence = (self._silence + min(now - self._last_look, 10 * TICK_SECONDS)) * (
            beats == self._beats
        )
        self._beats, self._last_look = beats, now
        return self._silence > self.patience

    def receive(self) -> list[Any]:
        """Waits for the calls' results. Raises WorkerError."""
        while not self.channel.connection.poll(TICK_SECONDS):
            beat()
            if self.has_hung():
                self.end()
                raise WorkerError(f"made no progress for {self.patience:.3g} s", is_hang=True)
        try:
            answer: list[Any] | Raised = self.channel.receive()
        except (EOFError, OSError):
            raise WorkerError(_about_the_end(self.end())) from None
        if isinstance(answer, Raised):
            raise WorkerError(f"raised {answer.traceback.splitlines()[-1]}", answer)
        return answer

    def call(self, function: Callable[..., Any], *arguments: Any, is_starting: bool = False) -> Any:
        self.send([(function, arguments)], is_starting)
        return self.receive()[0]

    def end(self) -> int | None:
        """Kills it and all that it has started, and returns its exit code."""
        if self.is_ended:
            return None
        self.is_ended, code = True, self.server.end(self.pid)
        self.final_beats = self.channel.beats
        self.channel.close()
        return code


def call_in_new_process(name: str, hang_timeout: float, function: Callable[..., Any], *arguments: Any) -> Any:
    """A simulator may crash by chance, so it gets several tries."""
    for _ in range(REPEATS):
        with opened(hang_timeout) as process:
            try:
                return process.call(function, *arguments, is_starting=True)
            except WorkerError as fault:
                fault.raise_if_ours(also_from_making=True)
                last_fault = fault
    raise last_fault.as_final(name)


@contextlib.contextmanager
def opened(hang_timeout: float) -> Iterator[Process]:
    process = Process(hang_timeout)
    try:
        yield process
    finally:
        close_all([process], SECONDS_TO_CLOSE)


def close_all(processes: Sequence[Process], seconds: float) -> None:
    """They get this long to close their envs."""
    alive, deadline = [process for process in processes if not process.is_ended], time.monotonic() + seconds
    try:
        for process in alive:
            process.send(None)
        for process in alive:
            with contextlib.suppress(EOFError, OSError):
                while time.monotonic() < deadline:
                    beat()
                    if process.channel.connection.poll(TICK_SECONDS):
                        process.channel.connection.recv_bytes()
    finally:
        for process in alive:
            process.end()


def _about_the_end(code: int | None) -> str:
    if code is None or code >= 0:
        return "ended" if code is None else f"exited with the code {code}"
    cause = ", as happens for lack of memory" * (code == -signal.SIGKILL)
    return f"was ended by the signal {-code} ({signal.strsignal(-code)}){cause}"
