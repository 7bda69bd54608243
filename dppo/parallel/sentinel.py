"""A small process that watches one rank from outside, where no lock, stop or kill of the rank can reach.

Run as a script, it reads JSON lines from the rank: any line proves progress, and its keys update the
settings. It imports nothing of dppo, so that it starts fast and stays small.
"""

import contextlib
import json
import os
import re
import select
import signal
import sys
import time
from pathlib import Path
from typing import Any

import psutil

STACK_SIGNAL = getattr(signal, "SIGRTMAX", signal.SIGUSR2)
_TICK_SECONDS = 0.1
_TICKS_BETWEEN_LOOKS = 10
_SHARE_FOR_LOOKING = 0.002  # finding children reads the whole process table, which can be long
_LAUNCHERS = {"mpiexec", "mpiexec.hydra", "mpirun", "orted", "orterun", "prted", "prterun"}
_OWN_THREAD = re.compile(r'dppo/\S+", line \d+ in (_renew|_arm_at_exit)$', re.MULTILINE)


def claim_failure(file: str | None, report: str) -> bool:
    """Records the report and returns True, unless the launch's first failure is recorded already."""
    if file is None:
        return True
    try:
        Path(file).parent.mkdir(exist_ok=True)
        with open(file, "x", encoding="utf-8", errors="replace") as stream:
            stream.write(report + "\n")
    except FileExistsError:
        return False
    except OSError:
        pass
    return True


class Sentinel:
    def __init__(self, pid: int, stack_descriptor: int) -> None:
        self.pid = pid
        self.stack_descriptor = stack_descriptor
        self.settings: dict[str, Any] = {"who": f"process {pid}", "patience": 0, "failure_file": None}
        self.children: set[psutil.Process] = set()
        self.unread = b""
        self.next_look = 0.0
        self.launcher: psutil.Process | None = None
        with contextlib.suppress(psutil.Error):
            self.launcher = next((p for p in psutil.Process(pid).parents() if p.name() in _LAUNCHERS), None)

    def watch(self) -> None:
        ticks, silence = 0, 0.0
        next_tick = time.monotonic()
        while True:
            if select.select([0], [], [], max(0.0, next_tick - time.monotonic()))[0]:
                silence = 0.0
                if not self._read():
                    break
            if time.monotonic() < next_tick:
                continue
            # A very late tick means that the whole job was suspended, which is not a hang.
            silence += _TICK_SECONDS + min(time.monotonic() - next_tick, 2 * _TICK_SECONDS)
            ticks, next_tick = ticks + 1, time.monotonic() + _TICK_SECONDS
            if os.getppid() != self.pid:  # a forked worker can hold the pipe open
                break
            if 0 < self.settings["patience"] < silence:
                self._report_hang()
                return self._end(rank_too=True)
            if ticks % _TICKS_BETWEEN_LOOKS == 0:
                if time.monotonic() >= self.next_look:
                    self._note_children()
                if self._another_failed():
                    return self._end(rank_too=True)
        if self.settings.get("leaving") == "in order":
            return None
        if not self.settings.get("leaving"):
            self._report("died: it was killed (by a signal, or for lack of memory) or it crashed.")
        return self._end(rank_too=False)

    def _read(self) -> bool:
        data = os.read(0, 65536)
        *lines, self.unread = (self.unread + data).split(b"\n")
        for line in filter(None, lines):
            self.settings |= json.loads(line)
            self._note_children()
        return bool(data) and self.settings.get("leaving") != "in order"

    def _another_failed(self) -> bool:
        """srun leaves the other ranks running. Acting at the second look lets the first finish speaking."""
        seen_before = self.settings.get("saw_failure", False)
        file = self.settings["failure_file"]
        self.settings["saw_failure"] = bool(file and os.path.exists(file))
        return seen_before and self.settings["saw_failure"]

    def _note_children(self) -> None:
        start = time.process_time()
        with contextlib.suppress(psutil.Error):
            found = psutil.Process(self.pid).children(recursive=True)
            spared = {os.getpid(), *self.settings.get("spared", ())}
            self.children = {c for c in (*self.children, *found) if c.pid not in spared and c.is_running()}
        self.next_look = time.monotonic() + (time.process_time() - start) / _SHARE_FOR_LOOKING

    def _report_hang(self) -> None:
        state = "made no progress"
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            if psutil.Process(self.pid).status() == psutil.STATUS_STOPPED:
                state = "was stopped and made no progress"
            os.kill(self.pid, STACK_SIGNAL)
            os.kill(self.pid, signal.SIGCONT)
            self._wait_for_stack()
        self._report(
            f"{state} for {self.settings['patience']:.3g} s. If it was only slow, raise --hang-timeout."
        )

    def _wait_for_stack(self) -> None:
        for _ in range(10):
            begun = os.fstat(self.stack_descriptor).st_size
            time.sleep(0.05)
            if begun and begun == os.fstat(self.stack_descriptor).st_size:
                return

    def _report(self, what: str) -> None:
        stack = os.pread(self.stack_descriptor, 1 << 16, 0).decode(errors="replace")
        stack = "\n\n".join(thread for thread in stack.split("\n\n") if not _OWN_THREAD.search(thread))
        report = f"dppo: error: {self.settings['who']} {what}\n{stack}".rstrip()
        if claim_failure(self.settings["failure_file"], report):
            with contextlib.suppress(OSError):
                os.write(2, report.encode() + b"\n")

    def _end(self, rank_too: bool) -> None:
        if rank_too:
            self._note_children()
        for child in self.children:
            with contextlib.suppress(psutil.Error):
                child.kill()
        if rank_too and os.getppid() == self.pid:
            os.kill(self.pid, signal.SIGKILL)
        if self.launcher and "launcher_patience" in self.settings:
            self._end_launcher(self.launcher)

    def _end_launcher(self, launcher: psutil.Process) -> None:
        """An mpiexec that has lost a host waits for ever to hear that the ranks there have ended."""
        os.close(2)  # it also waits for the end of this stream
        deadline = time.monotonic() + self.settings["launcher_patience"]
        with contextlib.suppress(psutil.Error):
            while launcher.is_running() and launcher.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    for process in (*launcher.children(), launcher):
                        with contextlib.suppress(psutil.Error):
                            process.kill()
                time.sleep(_TICK_SECONDS)


if __name__ == "__main__":
    Sentinel(int(sys.argv[1]), int(sys.argv[2])).watch()
