"""Starts the jobs that are recorded, on this machine and on two hosts in network namespaces."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from benchmarks import common
from benchmarks.common import BenchmarkError
from dppo.parallel.connect import mpi_library
from dppo.parallel.launcher import find_mpiexec, kill_below
from tests.cluster.testbed import Hosts

_PATIENCE_SECONDS = 300


class Job:
    """Training that moves only when it is asked to. See rank.py."""

    def __init__(self, launcher: Sequence[str | Path], ranks: int, options: Mapping[str, Any]) -> None:
        self.launcher, self.ranks, self.options = launcher, ranks, options
        self.channels: list[TextIO] = []

    def __enter__(self) -> "Job":
        common.WORK.mkdir(exist_ok=True)
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=common.WORK)))
            address = f"{stack.enter_context(tempfile.TemporaryDirectory())}/orders"  # it must be short
            self.server = stack.enter_context(socket.socket(socket.AF_UNIX))
            self.server.bind(address)
            self.server.listen()
            self.server.settimeout(0.2)
            self.log = folder / "log"
            options = json.dumps({**self.options, "out": str(folder / "run")})
            self.process = subprocess.Popen(
                [*self.launcher, sys.executable, "-m", "benchmarks.scaling.rank", address, options],
                cwd=common.ROOT,
                stdin=subprocess.DEVNULL,
                stdout=stack.enter_context(self.log.open("w")),
                stderr=subprocess.STDOUT,
            )
            self.cleanup = stack.pop_all()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self.cleanup:
            for channel in self.channels:  # which tells the ranks to stop
                with contextlib.suppress(OSError):
                    channel.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(0 if error else _PATIENCE_SECONDS)
            if self.process.poll() is None:
                kill_below(self.process.pid)
                self.process.wait()

    def ask(self, order: str, amount: int) -> list[Any]:
        """Each rank's answer."""
        try:
            self._meet_ranks()
            for channel in self.channels:
                print(json.dumps([order, amount]), file=channel, flush=True)
            return [answer for _, answer in sorted(json.loads(own.readline()) for own in self.channels)]
        except (OSError, ValueError) as error:
            time.sleep(1)  # for the launcher to pass on the ranks' last words
            raise BenchmarkError(f"a job gave no answer ({error}):\n{self.log.read_text()[-4000:]}") from None

    def _meet_ranks(self) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while len(self.channels) < self.ranks:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise OSError("it did not start")
            with contextlib.suppress(TimeoutError), self.server.accept()[0] as connection:
                connection.settimeout(_PATIENCE_SECONDS)
                self.channels.append(connection.makefile("rw"))


def two_ranks() -> list[str | Path]:
    if common.cores() < 2:
        raise BenchmarkError("two ranks need a core each")
    mpiexec = find_mpiexec()
    if not mpiexec or not (mpi_library() or "").startswith("MPICH"):
        raise BenchmarkError("the model is of MPICH's all-reduce: `pip install mpich`")
    return [mpiexec, "-n", "2"]


def a_rank_on_each(hosts: Hosts) -> list[str | Path]:
    over_tcp = ["-launcher", "ssh", "-launcher-exec", str(hosts.ssh), "-genv", "UCX_TLS", "tcp,self"]
    return [*hosts.on(0), *two_ranks(), *over_tcp, "-hosts", ",".join(hosts.names)]


def can_make_hosts() -> bool:
    if os.geteuid() or not all(map(shutil.which, ("ip", "tc", "unshare"))):
        return False
    shaping = "tc qdisc add dev lo root tbf rate 1mbit burst 3100 limit 1mb"
    trial = subprocess.run(["unshare", "--net", "--mount", *shaping.split()], capture_output=True)
    return trial.returncode == 0


@contextlib.contextmanager
def two_hosts() -> Iterator[Hosts]:
    hosts = Hosts()
    try:
        hosts.start()
        yield hosts
    finally:
        hosts.stop()
