"""Keeps stop signals from the processes that an env starts, so that they live until the run is saved.

A terminal, mpiexec and SLURM all signal those processes along with the rank. So they start with the signals
blocked, which outlasts exec and any handler of their own. `Helpers`, in the sentinel, sees to their end.
"""

import contextlib
import functools
import multiprocessing.util
import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from typing import Any

import psutil

from dppo.parallel.helpers import is_told_to_end
from dppo.parallel.signals import STOP_SIGNALS

_STARTERS = (
    (subprocess.Popen, "_execute_child"),
    (multiprocessing.util, "spawnv_passfds"),
    *((os, name) for name in ("fork", "forkpty", "posix_spawn", "posix_spawnp", "system")),
)


@contextlib.contextmanager
def sparing_children() -> Iterator[None]:
    """Wraps each way in which Python starts or signals a process."""
    wrappers: dict[tuple[Any, str], Callable[[Any], Any]]
    wrappers = {place: _with_signals_blocked for place in _STARTERS}
    wrappers |= {(os, "kill"): _ending_blocked_children, (os, "killpg"): _ending_blocked_children}
    with contextlib.ExitStack() as stack:
        for (owner, name), wrap in wrappers.items():
            stack.callback(setattr, owner, name, original := getattr(owner, name))
            setattr(owner, name, functools.wraps(original)(wrap(original)))
        yield


def _with_signals_blocked(start: Callable[..., Any]) -> Callable[..., Any]:
    def blocked(*args: Any, **kwargs: Any) -> Any:
        parent, mask = os.getpid(), signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            return start(*args, **kwargs)
        finally:
            if os.getpid() == parent:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    return blocked


def _ending_blocked_children(send: Callable[..., Any]) -> Callable[..., Any]:
    """An env that terminates its child and waits for it must not wait for ever."""

    def sending(target: int, number: int) -> None:
        send(target, number)
        if number not in STOP_SIGNALS:
            return
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error, ProcessLookupError):
                group = os.getpgid(child.pid)
                is_meant = target == child.pid or (abs(target) == group != os.getpgrp())
                if is_meant and is_told_to_end(child.pid):
                    child.kill()

    return sending
