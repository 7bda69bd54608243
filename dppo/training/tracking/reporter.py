"""Turns iterations into metric rows. Every rank contributes; rank 0 validates, writes and shows."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from dppo.parallel.reductions import Reducer
from dppo.parallel.statistics import Row
from dppo.runs.bodies import merged_row
from dppo.runs.stopping import Interrupted, Stopping, is_lack_of_time
from dppo.training.evaluation.background import Background
from dppo.training.team import Team
from dppo.training.tracking.display import Progress
from dppo.training.tracking.metrics import MetricsLog
from dppo.training.tracking.wandb_sink import WandbSink

_RETURN = "episode/return_mean"
_ROWS = 500
_VALIDATIONS = 10
_LEAST_STEPS_BETWEEN_VALIDATIONS = 50_000
log = logging.getLogger(__name__)


class Reporter:
    def __init__(self, team: Team, background: Background) -> None:
        self.team, self.background, self.world = team, background, team.reducer.world
        self.validator = validator = background.validator
        self.config = config = team.config
        self.over_ranks = Reducer(self.world, self.world.size)
        self.log_every = config.log_every or max(1, config.steps // _ROWS)
        default = max(config.steps // _VALIDATIONS, _LEAST_STEPS_BETWEEN_VALIDATIONS)
        self.validate_every = default if config.validate_every is None else config.validate_every
        self.seconds: dict[str, float] = {"train": 0.0, "validation": 0.0, "checkpoint": 0.0}
        self.returns: dict[str, float] = {}
        """Each body's latest mean return."""
        self.phases: dict[str, float] = defaultdict(float)
        """This rank's seconds in each phase since the last row."""
        self.pending: dict[str, Any] | None = None
        """A row that is gathered but not yet written. A checkpoint can hold it."""
        self.may_film = self.has_diverged = False
        self.saved_lengths: dict[str, int] | None = None
        self.metrics: MetricsLog | None = None
        self.progress: Progress | None = None
        self.wandb = WandbSink(config, validator.folder)

    @property
    def awaits_validation(self) -> bool:
        return bool(self.pending and self.pending["validate"] and self.validate_every)

    def open(self, steps: int) -> None:
        self.last_row, self.first_step = (steps, self.seconds["train"]), steps
        if self.world.is_root:
            self.validator.open(tries_envs=bool(self.validate_every) and not self.awaits_validation)
            self.metrics = MetricsLog(self.validator.folder, self.config.tensorboard, self.saved_lengths)
            self.wandb.open()
            self.progress = Progress(self.config, steps)
            if not self.validate_every:
                self._write(self.background.release({}))

    def gather(self, before: int, steps: int, iteration: int) -> None:
        """Collective, after each iteration. Leaves a row `pending` if one is due, which depends on the steps alone."""
        is_last = steps >= self.config.steps
        validate = bool(self.validate_every) and (is_last or _crossed(before, steps, self.validate_every))
        if not (is_last or validate or _crossed(before, steps, self.log_every)):
            return
        began, rows = time.perf_counter(), self.team.rows()
        row: Row = {"steps": steps, "iteration": iteration, **merged_row(rows, _RETURN), **self._times(steps)}
        ended = {name: of_body[_RETURN] for name, of_body in rows.items() if _RETURN in of_body}
        self.returns |= ended
        for name, validator in self.validator.by_body.items():
            validator.note_training(rows[name])
        if ended and (mean := self._mean_return()) is not None:
            row[_RETURN] = mean
        if self.progress:
            self._warn_of_divergence(rows, steps)
            self.progress.update(row)
        self.pending = {"row": row, "validate": validate, "ran_out_of_time": False}
        self.seconds["train"] += time.perf_counter() - began

    def publish(self, stopping: Stopping) -> Row | None:
        """Collective. Validates, and writes and returns the pending row. A stop may leave it for the next launch."""
        self._write(self.background.poll())
        if not self.pending:
            return None
        row: Row = self.pending["row"]
        if self.awaits_validation:
            began = time.perf_counter()
            scores = self._validate(self.pending, stopping) if self.world.is_root else None
            scores = self.world.broadcast(scores, on_poll=stopping.pass_on_signal)
            self.seconds["validation"] += time.perf_counter() - began
            if scores is None:
                return None
            row, self.may_film = row | scores, True
        began, self.pending = time.perf_counter(), None
        if not (held := self.background.held):
            self._write([row])
        elif held["rows"][-1]["steps"] < row["steps"]:
            held["rows"].append(row)  # rows stay in order, behind one that awaits its scores
        self.seconds["train"] += time.perf_counter() - began
        return row

    def catch_up(self, stopping: Stopping) -> bool:
        """Collective, once a stopped run is saved. Returns whether rows that awaited the worker could be written."""
        rows: list[Row] = []
        if self.world.is_root and self.background.held and self.background.playing:
            with suppress(Interrupted):
                self._write(rows := self.background.settle(stopping.watching("validation")))
        return bool(self.world.broadcast(bool(rows), on_poll=stopping.pass_on_signal))

    def film(self, steps: int, stopping: Stopping) -> None:
        """Collective, once a validation is safe in a checkpoint."""
        if not self.may_film:
            return
        began, self.may_film = time.perf_counter(), False
        if not self._is_here(steps):
            self.background.film(steps)
        elif self.world.is_root:
            try:
                self.validator.film(steps, steps >= self.config.steps, stopping.watching("video"))
            except Interrupted as stop:
                log.info("The video was cut short by %s. `dppo eval --video` makes one.", stop)
        self.world.broadcast(None, on_poll=stopping.pass_on_signal)
        self.seconds["validation"] += time.perf_counter() - began

    def summary(self) -> dict[str, Any]:
        validator = self.validator
        return {
            "seconds": self.seconds,
            "return_mean": self._mean_return(),
            "validation": validator.latest,
            "best": validator.best,
            "awaits_row": bool(self.pending or self.background.held),
        }

    def state_dict(self) -> dict[str, Any]:
        """On rank 0."""
        assert self.metrics
        state: dict[str, Any] = {"seconds": self.seconds, "returns": self.returns, "pending": self.pending}
        state |= {"wrapper_statistics": self.validator.wrapper_statistics(), "held": self.background.held}
        state["training_scores"] = {
            name: kept.training_scores for name, kept in self.validator.by_body.items()
        }
        return state | {"metrics": self.metrics.state_dict(), "validator": self.validator.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seconds, self.returns, self.pending = state["seconds"], state["returns"], state.get("pending")
        self.saved_lengths = state["metrics"]
        self.background.held = state.get("held") if self.world.is_root else None
        self.validator.load_state_dict(state["validator"])
        for name, scores in state.get("training_scores", {}).items():
            self.validator.by_body[name].training_scores = scores
        for name, statistics in state.get("wrapper_statistics", {}).items():
            self.validator.by_body[name].factory.wrapper_statistics = statistics

    def close(self) -> None:
        self.background.close()
        if self.metrics and self.progress:
            self.progress.close()
            self.metrics.close()
            self.wandb.close()

    def _validate(self, pending: dict[str, Any], stopping: Stopping) -> Row | None:
        """Returns the scores, or None if the validation is put off to the next launch."""
        try:
            steps, on_step = pending["row"]["steps"], stopping.watching("validation")
            self._write(self.background.settle(on_step))
            policies = self.validator.snapshot(steps)
            if not self._is_here(steps):
                self.background.begin(pending["row"], policies)
                return {}
            scores = self.validator.validate(policies, steps >= self.config.steps, on_step)
            self.background.consider(policies, (self.config.steps - steps) / max(steps - self.first_step, 1))
            return scores
        except Interrupted as stop:
            if not is_lack_of_time(str(stop)):
                return None
            if not pending["ran_out_of_time"]:
                pending["ran_out_of_time"] = True
                return None
        log.warning(
            "this validation is left out, since two launches ran out of time in it. Allow more time, or lower "
            "--validation-episodes or --evaluation-step-limit."
        )
        self._write(self.background.release({}))
        return {}

    def _is_here(self, steps: int) -> bool:
        """Whether rank 0 plays itself. After the last step a worker would gain nothing."""
        return not self.background.is_ready or steps >= self.config.steps

    def _write(self, rows: Sequence[Row]) -> None:
        if self.metrics:
            for row in rows:
                self.metrics.write(row)
                self.wandb.write(row)

    def _warn_of_divergence(self, rows: dict[str, Row], steps: int) -> None:
        if not self.has_diverged and any(row.get("info/diverged_max") for row in rows.values()):
            self.has_diverged = True
            log.warning(
                "the physics diverged before step %s. Such an episode ends with no reward for its last step, and "
                "info/diverged counts it. A smaller timestep or smaller gains may help.",
                f"{steps:,}",
            )

    def _mean_return(self) -> float | None:
        if len(self.returns) < len(self.team.bodies):
            return None
        return sum(self.returns[body.name] for body in self.team.bodies) / len(self.returns)

    def _times(self, steps: int) -> Row:
        seconds, ranks = np.array(list(self.phases.values())), self.world.size
        # The rank that waited least is the one that the others waited for.
        key = self.world.rank - ranks * round(self.phases["wait"] * 1e6)
        largest = self.world.allreduce(np.hstack([-seconds, seconds, key]), "max")
        mean, square = np.split(self.over_ranks.sum([np.hstack([seconds, seconds**2])]) / ranks, 2)
        (negated_low, high), slowest = np.split(largest[:-1], 2), int(largest[-1]) % ranks
        columns = {"mean": mean, "std": (square - mean**2).clip(0) ** 0.5, "min": -negated_low, "max": high}
        row = {
            f"time/{phase}_{column}": float(values[index])
            for index, phase in enumerate(self.phases)
            for column, values in columns.items()
        }
        self.phases.clear()
        (earlier_steps, earlier_seconds), total = self.last_row, self.seconds["train"]
        self.last_row = (steps, total)
        speed = (steps - earlier_steps) / (total - earlier_seconds)
        overall = {"time/slowest_rank": slowest, "time/train_seconds": total, "time/steps_per_second": speed}
        return row | overall


def _crossed(before: int, after: int, interval: int) -> bool:
    return after // interval > before // interval
