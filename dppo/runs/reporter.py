"""Turns iterations into metric rows. Every rank contributes; rank 0 validates, writes and shows."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from dppo.config import Config
from dppo.parallel.reductions import Reducer
from dppo.parallel.statistics import Summarizer, Tally
from dppo.runs.display import Progress
from dppo.runs.metrics import MetricsLog, Row
from dppo.runs.validation import Validator

_ROWS = 500
_VALIDATIONS = 10
_LEAST_STEPS_BETWEEN_VALIDATIONS = 50_000


class Reporter:
    def __init__(self, config: Config, reducer: Reducer, validator: Validator) -> None:
        self.config, self.world, self.validator = config, reducer.world, validator
        self.over_shards, self.over_ranks = (
            Summarizer(reducer),
            Summarizer(Reducer(self.world, self.world.size)),
        )
        self.log_every = config.log_every or max(1, config.steps // _ROWS)
        default = max(config.steps // _VALIDATIONS, _LEAST_STEPS_BETWEEN_VALIDATIONS)
        self.validate_every = default if config.validate_every is None else config.validate_every
        self.seconds: dict[str, float] = {"train": 0.0, "validation": 0.0, "checkpoint": 0.0}
        self.return_mean: float | None = None
        self.phases: dict[str, float] = defaultdict(float)
        """This rank's seconds in each phase since the last row."""
        self.metrics: MetricsLog | None = None
        self.progress: Progress | None = None

    def open(self, steps: int, state: dict[str, Any] | None) -> None:
        if state:
            self.seconds, self.return_mean = state["seconds"], state["return_mean"]
        self.last_row = (steps, self.seconds["train"])
        if self.world.is_root:
            self.validator.load_state_dict(state["validator"] if state else self.validator.state_dict())
            self.metrics = MetricsLog(
                self.validator.folder, self.config.tensorboard, state and state["metrics"]
            )
            self.progress = Progress(self.config, steps)

    def report(
        self, before: int, steps: int, iteration: int, tallies: Sequence[Tally], gauges: Callable[[], Row]
    ) -> None:
        """Collective, after each iteration. What is due depends on the steps alone."""
        is_last = steps >= self.config.steps
        validate = bool(self.validate_every) and (is_last or _crossed(before, steps, self.validate_every))
        if not (is_last or validate or _crossed(before, steps, self.log_every)):
            return
        began = time.perf_counter()
        row: Row = {
            "steps": steps,
            "iteration": iteration,
            **self.over_shards(tallies),
            **gauges(),
            **self._times(steps),
        }
        self.return_mean = row.get("episode/return_mean", self.return_mean)
        if self.metrics and self.progress:
            self.progress.update(row)
            if validate:
                paused = time.perf_counter()
                row |= self.validator.validate(steps, is_last)
                self.seconds["validation"] += (pause := time.perf_counter() - paused)
                began += pause
            self.metrics.write(row)
        self.seconds["train"] += time.perf_counter() - began

    def summary(self) -> dict[str, Any]:
        validator = self.validator
        return {
            "seconds": self.seconds,
            "return_mean": self.return_mean,
            "validation": validator.latest,
            "best": validator.best,
        }

    def state_dict(self) -> dict[str, Any]:
        """On rank 0."""
        assert self.metrics
        own = {"seconds": self.seconds, "return_mean": self.return_mean}
        return own | {"metrics": self.metrics.state_dict(), "validator": self.validator.state_dict()}

    def close(self) -> None:
        if self.metrics and self.progress:
            self.progress.close()
            self.metrics.close()

    def _times(self, steps: int) -> Row:
        tally = Tally()
        for phase, seconds in self.phases.items():
            tally.add(f"time/{phase}", seconds)
        self.phases.clear()
        (earlier_steps, earlier_seconds), total = self.last_row, self.seconds["train"]
        self.last_row = (steps, total)
        speed = (steps - earlier_steps) / (total - earlier_seconds)
        return self.over_ranks([tally]) | {"time/train_seconds": total, "time/steps_per_second": speed}


def _crossed(before: int, after: int, interval: int) -> bool:
    return after // interval > before // interval
