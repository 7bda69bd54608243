"""A process beside rank 0 that plays validations and films them, at a low priority, while the ranks train."""

import contextlib
import logging
import logging.handlers
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from dppo import plugins
from dppo.config import Config
from dppo.envs.checks.probe import probe
from dppo.envs.factory import EnvFactory
from dppo.envs.workers.batch import Workers
from dppo.nets.threads import fixed_arithmetic
from dppo.parallel.watchdog import beat
from dppo.policy.policy import Policy
from dppo.runs import treefile

_SIGN_SECONDS = 0.2


class Task(NamedTuple):
    """The worker calls `function(policy, factory, argument, on_step)`."""

    function: Callable[..., Any]
    policy: bytes
    config: Config
    """The config with its secrets, which a policy lacks."""
    workers: Workers
    argument: Any


class Outcome(NamedTuple):
    results: list[Any]
    records: list[logging.LogRecord]
    seconds: float
    """The processor time that the tasks took."""


class Worker:
    """Tasks are done in order. A future fails if its task does, and all later ones if the process has ended."""

    def __init__(self, import_folders: Sequence[str], first_folder: str, cores: Collection[int]) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(theirs.fileno())],
                cwd=import_folders[0],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        with contextlib.suppress(OSError):  # the scheduler may keep a rank's processes to its own core
            os.sched_setaffinity(self.process.pid, cores)
        self.connection, self.thread = Connection(ours.detach()), ThreadPoolExecutor(1, "dppo-worker")
        self.thread.submit(self.connection.send, (list(import_folders), first_folder))
        self.last_sign = 0.0

    def submit(self, tasks: Sequence[Task]) -> Future[Outcome]:
        return self.thread.submit(self._call, tasks)

    def wait(self, future: Future[Outcome], patience: float, on_step: Callable[[], None]) -> None:
        """Ends the process if it makes no step for `patience` seconds, where 0 is for ever."""
        self.last_sign = time.monotonic()
        while wait([future], 0.01).not_done:
            beat()
            on_step()
            if patience and time.monotonic() - self.last_sign > patience:
                self.process.kill()

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        with socket.socket(fileno=os.dup(self.connection.fileno())) as ours:
            ours.shutdown(socket.SHUT_RDWR)  # an env's own process may hold the other end open
        self.thread.shutdown()
        self.connection.close()

    def _call(self, tasks: Sequence[Task]) -> Outcome:
        self.connection.send(tasks)
        while True:
            while not self.connection.poll(_SIGN_SECONDS):
                if self.process.poll() is not None:
                    raise EOFError(f"its process ended with the code {self.process.returncode}")
            if isinstance(answer := self.connection.recv(), str):
                raise RuntimeError(answer)
            if answer is not None:
                return Outcome(*answer)
            self.last_sign = time.monotonic()


# At a still lower priority, other jobs on the host could starve it while the ranks wait for it.
_START = "import os; os.nice(5); from dppo.training.evaluation.worker import serve; serve()"


def serve() -> None:
    """The worker's side. It ends when rank 0 does."""
    connection, records = Connection(int(sys.argv[1])), logging.handlers.BufferingHandler(sys.maxsize)
    logging.getLogger("dppo").addHandler(records)
    logging.getLogger("dppo").propagate = False
    next_sign = 0.0

    def on_step() -> None:
        nonlocal next_sign
        if time.monotonic() >= next_sign:
            next_sign = time.monotonic() + _SIGN_SECONDS
            connection.send(None)

    factories: dict[tuple[str, int], EnvFactory] = {}

    def do(task: Task, first_folder: str) -> Any:
        policy = Policy(treefile.decode(task.policy))
        if (key := (task.config.env, task.config.seed)) not in factories:
            factories[key] = EnvFactory(task.config, 1, first_folder)
            factories[key].workers = task.workers
            probe(factories[key])
        with fixed_arithmetic(policy.config):
            return task.function(policy, factories[key], task.argument, on_step)

    with contextlib.suppress(EOFError, ConnectionError):
        import_folders, first_folder = connection.recv()
        for folder in import_folders:
            plugins.add_import_folder(folder)
        while tasks := connection.recv():
            began, records.buffer = time.process_time(), []
            try:
                results = [do(task, first_folder) for task in tasks]
            except (Exception, SystemExit) as error:
                connection.send(plugins.explain(error))
                continue
            formatted = (vars(record) | {"msg": record.getMessage(), "args": ()} for record in records.buffer)
            told = [*map(logging.makeLogRecord, formatted)]
            connection.send((results, told, time.process_time() - began))
    os._exit(0)
