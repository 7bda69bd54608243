"""Decides, alike on every rank, when to checkpoint and when to stop."""

import contextlib
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dppo.config import Config
from dppo.parallel.signals import STOP_SIGNALS, StopSignals
from dppo.parallel.world import World

STOP_AFTER_STEPS, STOP_FILE, TIME_LIMIT = "--stop-after-steps", "the stop file", "--time-limit"
_CALLBACK = "a callback"
_IDLE_RANK = "a signal to an idle rank"
# When several apply, the last wins: a stop that the user meant must not look like one to requeue.
_REASONS = (
    None,
    TIME_LIMIT,
    _IDLE_RANK,
    *map(lambda s: signal.Signals(s).name, STOP_SIGNALS),
    STOP_AFTER_STEPS,
    _CALLBACK,
    STOP_FILE,
)
_STOP_FILE_SECONDS = 0.2


@dataclass(frozen=True)
class Verdict:
    stop: str | None
    checkpoint: bool


class Stopping:
    def __init__(
        self,
        config: Config,
        world: World,
        everyone: World,
        signals: StopSignals,
        stop_file: Path,
        began: float,
    ) -> None:
        """`everyone` includes idle ranks. `began` is when this launch did, on the monotonic clock."""
        self.config, self.world, self.everyone = config, world, everyone
        self.signals, self.stop_file, self.began = signals, stop_file, began
        self.last_look = self.last_checkpoint = self.last_file_look = time.monotonic()
        self.longest_iteration = 0.0
        self.is_saving = False

    def decide(self, steps_of_launch: int, callback_asks: bool) -> Verdict:
        """Collective, once an iteration."""
        now = time.monotonic()
        self.longest_iteration, self.last_look = max(self.longest_iteration, now - self.last_look), now
        reasons = [
            self.signals.received,
            _CALLBACK if callback_asks else None,
            *(self._roots_reasons(steps_of_launch, now) if self.world.is_root else ()),
        ]
        due = self.world.is_root and now - self.last_checkpoint >= self.config.checkpoint_every
        stop, checkpoint = self.world.allreduce(
            np.array([max(map(_REASONS.index, reasons)), due], np.int64), "max"
        )
        self.is_saving = bool(checkpoint)
        if checkpoint:
            self.last_checkpoint = now
        return Verdict(_REASONS[stop], bool(checkpoint))

    def acknowledge(self, reason: str | None) -> None:
        """Once the verdict is obeyed. The stop file goes, so that the same command resumes."""
        if self.is_saving:  # or a checkpoint that outlasts the interval would follow every iteration
            self.last_checkpoint = time.monotonic()
        if reason == STOP_FILE and self.world.is_root:
            with contextlib.suppress(OSError):
                self.stop_file.unlink()

    def _roots_reasons(self, steps_of_launch: int, now: float) -> list[str]:
        config, reasons = self.config, []
        if config.time_limit and now - self.began + 2 * self.longest_iteration >= config.time_limit:
            reasons.append(TIME_LIMIT)
        if config.stop_after_steps and steps_of_launch >= config.stop_after_steps:
            reasons.append(STOP_AFTER_STEPS)
        if self.everyone is not self.world and self.everyone.was_asked_to_stop():
            reasons.append(_IDLE_RANK)
        if now - self.last_file_look > _STOP_FILE_SECONDS:
            self.last_file_look = now
            reasons += [STOP_FILE] * self.stop_file.exists()
        return reasons
