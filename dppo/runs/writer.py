"""Does a checkpoint's file work in order on a thread, so that the ranks need not wait for the disk."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from dppo.parallel.watchdog import beat

_MOST_WAITING_BYTES = 256 << 20


class Writer:
    """Once a task has failed, the later ones are left out, and the next call here raises its error."""

    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1, "dppo-writer")
        self.tasks: deque[tuple[Future[None], int]] = deque()
        self.bytes, self.has_failed = 0, False

    def submit(self, task: Callable[[], object], size: int = 0) -> None:
        """`size` is of the bytes that the task holds on to."""
        while self.tasks and self.bytes + size > _MOST_WAITING_BYTES:
            self._finish_one()
        self.tasks.append((self.thread.submit(self._run, task), size))
        self.bytes += size

    def poll(self) -> None:
        while self.tasks and self.tasks[0][0].done():
            self._finish_one()

    def wait(self) -> None:
        """A disk that never answers shows as a hang here."""
        while self.tasks:
            self._finish_one()

    def _finish_one(self) -> None:
        future, size = self.tasks.popleft()
        self.bytes -= size
        future.result()
        beat()

    def _run(self, task: Callable[[], object]) -> None:
        if not self.has_failed:
            self.has_failed = True
            task()
            self.has_failed = False
