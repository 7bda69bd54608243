"""Keeps a second job out of a run folder, without letting a dead job block the next.

On one host, flock decides. Between hosts it may not work, so the holder also renews a lease by
touching the file, and a newcomer watches whether that still happens.
"""

import contextlib
import fcntl
import json
import os
import socket
import threading
import time
import uuid
from pathlib import Path
from typing import IO, Any

from dppo.errors import InputError, TrainingError
from dppo.runs.disk import retried

RENEW_SECONDS = 1.0
LEASE_SECONDS = 10.0
_SURELY_DEAD_SECONDS = 600.0  # beyond any difference between clocks
_DYING_SECONDS = 2.0


class RunLock:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "lock"
        self.holder = {"host": socket.gethostname(), "pid": os.getpid(), "token": uuid.uuid4().hex}
        self.released = threading.Event()
        self.file: IO[str] | None = None

    def __enter__(self) -> "RunLock":
        deadline = 0.0
        while not retried(self._acquire):
            deadline = deadline or time.monotonic() + _DYING_SECONDS  # the first try may watch a whole lease
            if time.monotonic() > deadline:
                raise self._refusal()
            time.sleep(0.1)
        threading.Thread(target=self._renew, name="dppo-lease", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.released.set()
        with contextlib.suppress(OSError):  # a lock that stays behind is taken over
            if self._read_holder() == self.holder:
                retried(self.path.unlink)
        self._close()

    def verify(self) -> None:
        """A job that was frozen past its lease must not write over its successor."""
        try:
            holder = self._read_holder()
        except OSError:
            return  # that tells of no successor
        if holder != self.holder:
            raise TrainingError(
                f"this job no longer holds {self.path}; {_describe(holder)} may have taken over"
            )

    def is_held(self) -> bool:
        """A guess that takes no time, for status displays."""
        holder = self._holder()
        if holder and holder.get("host") != self.holder["host"]:
            return time.time() - self._touched() < 3 * LEASE_SECONDS
        with contextlib.suppress(OSError), open(self.path) as file:
            return not _try_lock(file, fcntl.LOCK_SH) or self._lives_here(holder)
        return False

    def _acquire(self) -> bool:
        self._close()
        self.file = file = open(self.path, "a+")  # noqa: SIM115
        locked, holder = _try_lock(file, fcntl.LOCK_EX), self._holder()
        elsewhere = bool(holder) and holder.get("host") != self.holder["host"]
        if elsewhere and self._is_renewed():
            self._close()
            raise self._refusal()
        if elsewhere and not locked:  # a file server can keep a dead host's flock for a long time
            self.path.unlink(missing_ok=True)
            return self._acquire()
        is_mine = holder == self.holder  # from a try that an error cut short
        has_the_file = locked and self._is_current(file)
        if not has_the_file or (not (elsewhere or is_mine) and self._lives_here(holder)):
            self._close()
            return False
        file.truncate(0)
        file.write(json.dumps(self.holder))
        file.flush()
        return True

    def _close(self) -> None:
        file, self.file = self.file, None
        with contextlib.suppress(OSError):
            if file:
                file.close()

    def _lives_here(self, holder: dict[str, Any]) -> bool:
        """For file systems without flock."""
        if not holder or time.time() - self._touched() > LEASE_SECONDS:
            return False
        import psutil

        with contextlib.suppress(psutil.Error):
            return psutil.Process(holder["pid"]).status() != psutil.STATUS_ZOMBIE
        return False

    def _is_renewed(self) -> bool:
        first, deadline = self._touched(), time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline and time.time() - first < _SURELY_DEAD_SECONDS:
            time.sleep(RENEW_SECONDS / 4)
            if (touched := self._touched()) != first:
                return touched > 0
        return False

    def _is_current(self, file: IO[str]) -> bool:
        try:
            return os.path.samestat(os.fstat(file.fileno()), retried(self.path.stat))
        except OSError:
            return False

    def _renew(self) -> None:
        while not self.released.wait(RENEW_SECONDS):
            with contextlib.suppress(OSError, ValueError):
                if file := self.file:
                    os.utime(file.fileno())

    def _touched(self) -> float:
        def look() -> float:
            with open(self.path) as file:  # opening makes NFS fetch fresh attributes
                return os.fstat(file.fileno()).st_mtime

        try:
            return retried(look)
        except OSError:
            return 0.0

    def _holder(self) -> dict[str, Any]:
        try:
            return self._read_holder()
        except OSError:
            return {}

    def _read_holder(self) -> dict[str, Any]:
        """Empty if there is no lock, or nobody's. Opening it anew is what makes NFS show another host's writes."""
        try:
            data = retried(self.path.read_bytes)
        except FileNotFoundError:
            return {}
        except PermissionError:  # on SMB, only the descriptor that holds the flock may read
            if not (self.file and self._is_current(self.file)):
                return {}
            data = os.pread(self.file.fileno(), 4096, 0)
        try:
            return dict(json.loads(data))
        except (ValueError, TypeError):
            return {}

    def _refusal(self) -> InputError:
        return InputError(
            f"{self.path.parent} is in use by {_describe(self._holder())}. Stop that job, or choose another --out."
        )


def _try_lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # the file system has no flock
    return True


def _describe(holder: dict[str, Any]) -> str:
    return f"process {holder.get('pid')} on {holder.get('host')}" if holder else "another job"
