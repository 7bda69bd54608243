"""Ordinary envs in workers, behind the batched interface. A step or a reset may be begun before it is asked for."""

import copy
import select
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from dppo.config import Config
from dppo.envs import rendering
from dppo.envs.adapters.ordinary import Copies
from dppo.envs.batched import Info, Step
from dppo.envs.workers import hosted
from dppo.envs.workers.process import SECONDS_TO_CLOSE, TICK_SECONDS, close_all
from dppo.envs.workers.remote_env import RemoteEnv
from dppo.envs.workers.serving import Call
from dppo.envs.workers.worker import Worker
from dppo.errors import TrainingError
from dppo.maths.shares import share
from dppo.parallel.watchdog import beat
from dppo.text import counted

_SECONDS_TO_CLOSE_IF_BUSY = 1.0


class Workers(NamedTuple):
    """How a rank's envs are spread over processes."""

    most: int = 0
    one_each: bool = False
    """Whether every copy gets a process to itself, however many there are."""
    reason: str = ""

    def __str__(self) -> str:
        return (
            "each env steps in a worker"
            if self.one_each
            else f"a rank's envs step in {counted(self.most, 'worker')}"
        )

    def count(self, envs: int) -> int:
        return envs if self.one_each else min(envs, self.most)


class WorkerEnvs(Copies):
    def __init__(
        self, make: Callable[[], Any], count: int, workers: int, config: Config, mask_key: str | None
    ) -> None:
        """`make` is called in a worker, and gives a batch of one."""
        self.name = config.env
        self.envs = [RemoteEnv(row, config.restore_limit // count) for row in range(count)]
        self.workers: list[Worker] = []
        with ExitStack() as unless_opened:
            unless_opened.callback(self.close)
            for rows in (share(count, workers, index) for index in range(workers)):
                self.workers.append(
                    Worker(self.envs[rows.start : rows.stop], make, self.name, config.hang_timeout)
                )
            facts, *_ = [worker.opened() for worker in self.workers]
            unless_opened.pop_all()
        self.worker_of = [worker for worker in self.workers for _ in worker.envs]
        super().__init__(count, facts["observation_space"], facts["action_space"], mask_key)
        self.max_episode_steps, self.metadata = facts["max_episode_steps"], facts["metadata"]
        if facts["saves_itself"]:
            self.state_dict, self.load_state_dict = self._state, self._load_state
        self._next_look = 0.0

    def begin_resets(self, mask: np.ndarray, seeds: np.ndarray) -> None:
        for row in self._idle(mask):
            self._begin(row, (hosted.reset, (row, int(seeds[row]), self._options())))

    def begin_steps(self, actions: Any, mask: np.ndarray) -> None:
        if rows := self._idle(mask):
            by_env = self._by_env(actions)
            for row in rows:
                self._begin(row, (hosted.step, (row, copy.deepcopy(by_env[row]))))

    def wait(self, patience: float) -> np.ndarray:
        """Waits at most so many seconds for what was begun to be over in some envs, and returns which they are."""
        deadline = time.monotonic() + patience
        while True:
            for worker in self.workers:
                worker.flush()
            ready, left = np.array([env.is_ready for env in self.envs]), deadline - time.monotonic()
            if ready.any() or left <= 0:
                return ready
            self._collect_some(min(left, TICK_SECONDS))

    def take_lost(self, mask: np.ndarray) -> np.ndarray:
        """Those of the ready envs that could make no step, since their episode was lost. They must be reset."""
        lost = mask & [env.is_lost and env.result is None for env in self.envs]
        for row in np.flatnonzero(lost):
            self.envs[row].take()
        return lost

    def take_faults(self) -> int:
        """How many workers have been replaced since the last call."""
        faults = sum(worker.faults for worker in self.workers)
        for worker in self.workers:
            worker.faults = 0
        return faults

    def reset(self, mask: np.ndarray, seeds: np.ndarray) -> tuple[Any, Info]:
        self.begin_resets(mask, seeds)
        return super().reset(mask, seeds)

    def step(self, actions: Any, active: np.ndarray | None = None) -> Step:
        self.begin_steps(actions, np.ones(self.num_envs, bool) if active is None else active)
        return super().step(actions, active)

    def beside_env(self, row: int, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `function(batch, *arguments)` in the env's worker, with a batch that holds this env alone."""
        return self.ask(row, (hosted.on_batch, (row, function, *arguments)))

    def ask(self, row: int, call: Call, changes_the_env: bool = False) -> Any:
        answer = self.worker_of[row].ask(call)
        if changes_the_env:
            self.envs[row].note(call)
        return answer

    def render(self) -> Any:
        return self.beside_env(0, _picture)

    def close(self) -> None:
        is_busy = any(worker.busy for worker in self.workers)
        close_all(
            [worker.process for worker in self.workers],
            _SECONDS_TO_CLOSE_IF_BUSY if is_busy else SECONDS_TO_CLOSE,
        )

    def _reset_one(self, row: int, seed: int) -> Any:
        return self._result(row)

    def _step_one(self, row: int, action: Any) -> Any:
        return self._result(row)

    def _result(self, row: int) -> Any:
        env = self.envs[row]
        while not env.is_ready:
            for worker in self.workers:
                worker.flush()
            self.worker_of[row].collect()
        if (result := env.take()) is None:
            raise TrainingError(f"a worker of {self.name} failed in an episode that could not be replayed")
        return result

    def _idle(self, mask: np.ndarray) -> list[int]:
        return [row for row in mask.nonzero()[0].tolist() if not self.envs[row].call]

    def _begin(self, row: int, call: Call) -> None:
        (env := self.envs[row]).call = call
        if env.can_go_on:
            self.worker_of[row].waiting.append(env)

    def _collect_some(self, seconds: float) -> None:
        busy = {worker.process.fileno(): worker for worker in self.workers if worker.busy}
        poll = select.poll()
        for descriptor in busy:
            poll.register(descriptor, select.POLLIN)
        due = [busy[descriptor] for descriptor, _ in poll.poll(1000 * seconds)]
        if (now := time.monotonic()) >= self._next_look:
            self._next_look = now + TICK_SECONDS
            due += [worker for worker in busy.values() if worker not in due and worker.process.has_hung()]
        for worker in due:
            worker.collect()
        beat()

    def _state(self) -> list[dict[str, Any]]:
        return [self.beside_env(env.row, _state_of) for env in self.envs]

    def _load_state(self, states: list[dict[str, Any]]) -> None:
        for env, state in zip(self.envs, states, strict=True):
            self.ask(env.row, (hosted.on_batch, (env.row, _load_state_into, state)), changes_the_env=True)


def _picture(batch: Any) -> np.ndarray:
    return rendering.render_frame(batch.first_env)


def _state_of(batch: Any) -> Any:
    return batch.state_dict()[0]


def _load_state_into(batch: Any, state: dict[str, Any]) -> None:
    batch.load_state_dict([state])
