"""A rank's side of failure handling: proves progress, and ends the whole job on a failure."""

import atexit
import contextlib
import faulthandler
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn, Protocol

import psutil

from dppo.parallel import failures, sentinel
from dppo.parallel.children import sparing_children
from dppo.parallel.connect import detect_launch
from dppo.parallel.helpers import MARK
from dppo.parallel.ring import Ring
from dppo.parallel.signals import STOP_SIGNALS, StopSignals
from dppo.parallel.world import World

START_UP_SECONDS = 120.0  # imports from a cold network disk make no progress that could be seen
_EXIT_SECONDS = 5.0


class _Listener(Protocol):
    def beat(self) -> None: ...


_active: _Listener | None = None


def beat() -> None:
    """Tells the watchdog, if there is one, that work goes on. Cheap enough for every env step."""
    if _active:
        _active.beat()


def send_beats_to(listener: _Listener) -> None:
    """In an env worker, over which its rank watches."""
    global _active
    _active = listener


def start_sentinel(stack_descriptor: int) -> subprocess.Popen[bytes]:
    import_path = (os.environ.get("PYTHONPATH"), str(Path(__file__).parents[2]))
    # The sentinel inherits the mask, and so outlasts the signals that a scheduler sends to everything.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        return subprocess.Popen(
            [sys.executable, "-P", sentinel.__file__, str(os.getpid()), str(stack_descriptor)],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, import_path))},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            pass_fds=[stack_descriptor],
            start_new_session=True,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Watchdog:
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.world = World()
        self.ring: Ring | None = None
        self.failure_file: str | None = None
        self.next_beat = 0.0
        self.worked = self.owns_process = False
        launch = detect_launch()
        self.who = _name(launch.rank if launch else 0)

    def __enter__(self) -> "Watchdog":
        global _active
        self.stack_file = tempfile.TemporaryFile()
        faulthandler.register(sentinel.FORCED_STACK_SIGNAL, self.stack_file)
        self.is_main_thread = threading.current_thread() is threading.main_thread()
        if self.is_main_thread:
            self.stack_handler = signal.signal(sentinel.STACK_SIGNAL, self._write_stacks)
        self.reports_crashes = not faulthandler.is_enabled()
        if self.reports_crashes:
            faulthandler.enable(self.stack_file)
        spared = [child.pid for child in psutil.Process().children(recursive=True)]
        self.process = start_sentinel(self.stack_file.fileno())
        self._tell(who=self.who, spared=spared)
        self.set_timeout(self.timeout, starting=True)
        _active = self
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        global _active
        _active = None
        # After a failure the sentinel ends the envs' workers. A rank among several gets there by `abort`.
        has_failed_alone = error and self.owns_process and self.world.size == 1
        self._tell(leaving="after a failure" if has_failed_alone else "in order")
        self._part_with_sentinel()
        faulthandler.unregister(sentinel.FORCED_STACK_SIGNAL)
        if self.is_main_thread:
            signal.signal(sentinel.STACK_SIGNAL, self.stack_handler or signal.SIG_DFL)
        if self.reports_crashes:
            faulthandler.disable()
        self.stack_file.close()

    def join(self, world: World) -> None:
        self.world = world
        self.who = _name(world.rank)
        self._tell(who=self.who, rank=world.rank)
        world.on_wait = lambda: self.beat(working=False)

    @contextlib.contextmanager
    def guarding_children(self, signals: StopSignals | None) -> Iterator[None]:
        """The envs' processes end with the job. With `signals`, they and the output last until it has saved."""
        os.environ[MARK] = mark = secrets.token_hex(8)
        self._tell(mark=mark, guards_output=bool(signals and signals.is_listening and self.world.is_root))
        with contextlib.ExitStack() as stack:
            stack.callback(os.environ.pop, MARK, None)
            if signals:
                stack.callback(setattr, signals, "on_signal", signals.on_signal)
                signals.on_signal = lambda: self._tell(saving=True)
            if signals and signals.is_listening:
                stack.enter_context(sparing_children())
            yield

    def note_saved(self) -> None:
        """From now on, a process of an env that was told to end does so."""
        self._tell(saving=False)

    def watch_peers(self, hosts: Sequence[str]) -> None:
        if self.world.size > 1:
            self.ring = Ring(self.world, hosts)

    def leave_peers(self) -> None:
        """Collective."""
        if self.ring:
            self.ring.close()
        self.ring = None

    def set_timeout(self, timeout: float, starting: bool = False) -> None:
        """The sentinel acts first, since it can give a stack; then the ring; and the job ends in time."""
        self.timeout = max(timeout, START_UP_SECONDS) if starting and timeout else timeout
        self.margin = min(self.timeout / 4, 12.0)
        self._tell(patience=self.timeout - self.margin)
        if self.world.size > 1:
            self._tell(launcher_patience=max(self.margin / 3, 2.0))

    def watch_exit(self) -> None:
        """An env's exit handlers can hang too."""
        self.owns_process = True
        threading.Thread(target=self._arm_at_exit, name="dppo-exit", daemon=True).start()

    def record_failures_in(self, file: Path) -> None:
        self.failure_file = str(file.absolute())
        self._tell(failure_file=self.failure_file)

    def look_for_children(self) -> None:
        """Has the sentinel note the envs' worker processes now rather than at its next look."""
        self._tell(who=self.who)

    def beat(self, working: bool = True) -> None:
        self.worked |= working
        now = time.monotonic()
        if now < self.next_beat:
            return
        self.next_beat = now + (min(self.timeout / 50, 0.25) or 0.25)
        self._write(b"\n")
        if self.ring:
            patience = self.timeout - self.margin / 2
            self.ring.exchange(self.worked, patience)
            self.next_beat = min(self.next_beat, now + self.ring.longest_pause(patience))
        self.worked = False

    def record_failure(self, report: str) -> bool:
        """Whether this is the launch's first failure."""
        return failures.claim(self.failure_file, report)

    def abort(self, report: str, code: int) -> NoReturn:
        """Ends every rank. Of several ranks that fail together, only the first speaks."""
        self._tell(leaving="by an abort")
        # Across a broken link, the first to fail may be a rank that nobody can hear.
        if self.record_failure(report) or (self.ring and self.ring.lost_predecessor):
            failures.announce(report)
            time.sleep(0.1)  # the launcher drops output that it has not forwarded yet
        else:
            time.sleep(1.0)
        if self.world.comm:
            self.world.comm.Abort(code)
        os._exit(code)

    def _write_stacks(self, *_: object) -> None:
        faulthandler.dump_traceback(self.stack_file)

    def _part_with_sentinel(self) -> None:
        assert self.process.stdin
        if self.process.wait() == sentinel.EXIT_STAYING:
            atexit.register(self.process.stdin.close)
            atexit.register(self._write, b"\n")  # a forked helper may hold the pipe open
        else:
            self.process.stdin.close()

    def _arm_at_exit(self) -> None:
        threading.main_thread().join()
        if self.timeout:
            faulthandler.dump_traceback_later(max(self.timeout, _EXIT_SECONDS), exit=True, file=2)

    def _tell(self, **settings: Any) -> None:
        self._write(json.dumps(settings).encode() + b"\n")

    def _write(self, data: bytes) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(data)


def _name(rank: int) -> str:
    return f"rank {rank} on {socket.gethostname()} (pid {os.getpid()})"
