"""A worker with its envs, which is replaced after a fault and brought back to where it was."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from dppo.envs.workers import hosted
from dppo.envs.workers.process import REPEATS, Process, WorkerError
from dppo.envs.workers.remote_env import RemoteEnv
from dppo.envs.workers.serving import Call
from dppo.errors import TrainingError

_MOST_ATTEMPTS = 30
_MOST_LOST_IN_A_ROW = 5
_SECONDS_FOR_A_PORT = 0.25  # to come free again
log = logging.getLogger(__name__)


class Worker:
    def __init__(
        self, envs: Sequence[RemoteEnv], make: Callable[[], Any], name: str, hang_timeout: float
    ) -> None:
        """It starts to make its envs, and `opened` waits for them."""
        self.envs, self.name, self.hang_timeout, self.faults = envs, name, hang_timeout, 0
        self.opening: list[Call] = [(hosted.open_env, (env.row, make)) for env in envs]
        self.waiting: list[RemoteEnv] = []
        """The envs whose calls are yet to be sent."""
        self.busy: list[RemoteEnv] = []
        self._start()

    def opened(self) -> dict[str, Any]:
        try:
            self.process.receive()
        except WorkerError as fault:
            fault.raise_if_ours(also_from_making=True)
            self._recover(fault, list)
        return dict(self.ask((hosted.facts, (self.envs[0].row,))))

    def flush(self) -> None:
        if self.waiting and not self.busy:
            self.busy, self.waiting = self.waiting, []
            self.process.send(self._calls())

    def collect(self) -> None:
        """Waits for the calls that are under way."""
        try:
            results = self.process.receive()
        except WorkerError as fault:
            fault.raise_if_ours()
            results = self._recover(fault, self._calls)
        for env, result in zip(self.busy, results, strict=True):
            env.finish(result)
        self.busy = []

    def ask(self, call: Call) -> Any:
        """For what is neither a step nor a reset. If that raises, the worker is not to blame."""
        if self.busy:
            self.collect()
        try:
            return self.process.call(call[0], *call[1])
        except WorkerError as fault:
            fault.raise_if_ours()
            if fault.raised:
                raise TrainingError(f"a worker of {self.name} {fault}\n{fault.raised.traceback}") from None
            return self._recover(fault, lambda: [call])[0]

    def _start(self) -> None:
        self.process = Process(self.hang_timeout)
        self.process.send(self.opening, is_starting=True)

    def _calls(self) -> list[Call]:
        return [env.call for env in self.busy if env.call]

    def _recover(self, first_fault: WorkerError, calls: Callable[[], list[Call]]) -> list[Any]:
        """Replays the envs' episodes in a new process, and then makes the calls that had failed."""
        fault, places, lost_before = first_fault, list[int](), sum(env.is_lost for env in self.envs)
        self.process.end()
        while (repeats := _repeats_at_the_end(places)) < REPEATS and len(places) < _MOST_ATTEMPTS:
            time.sleep(_SECONDS_FOR_A_PORT * max(0, repeats - 1))
            try:
                self._start()
                self.process.receive()
                self._replay()
                self.process.send(calls())
                results = self.process.receive()
            except WorkerError as later_fault:
                self.process.end()
                fault, places = later_fault, [*places, self.process.final_beats]
                continue
            if any(env.lost_in_a_row >= _MOST_LOST_IN_A_ROW for env in self.envs):
                break
            self.faults += 1
            self._tell_of(first_fault, sum(env.is_lost for env in self.envs) > lost_before)
            return results
        self.process.end()
        raise fault.as_final(self.name) from None

    def _replay(self) -> None:
        for env in self.envs:
            env.replay(self.process.call)
        self.busy, self.waiting = (
            [env for env in envs if env.can_go_on] for envs in (self.busy, self.waiting)
        )

    def _tell_of(self, fault: WorkerError, has_lost: bool) -> None:
        outcome = (
            "Its episode could not be replayed, so that ends as a truncation, and this run won't repeat"
            if has_lost
            else "A new one has taken over where it was"
        )
        log.warning("a worker of %s %s. %s.", self.name, str(fault).rstrip("."), outcome)


def _repeats_at_the_end(places: Sequence[int]) -> int:
    return next((count for count, place in enumerate(reversed(places)) if place != places[-1]), len(places))
