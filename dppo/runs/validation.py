"""Rank 0's periodic look at each body's policy: fixed seeds, the best policy so far, and video."""

import logging
import time
from collections.abc import Sequence
from typing import Any

from dppo.algorithms.base import Body
from dppo.envs.factory import EnvFactory
from dppo.envs.rendering import RenderingError
from dppo.maths.seeds import draw_seeds, generator
from dppo.runs import treefile
from dppo.runs.bodies import merged_policies, merged_row
from dppo.runs.disk import replace_file
from dppo.runs.evaluation import evaluate, film, meets_limits
from dppo.runs.folder import RunFolder
from dppo.runs.metrics import Row
from dppo.runs.policy import Policy, policy_state
from dppo.runs.text import brief

_SHARE_OF_TIME = 0.08
_FIRST_GUESS_AT_VIDEO_SECONDS = 3.0
log = logging.getLogger(__name__)


class Subject:
    """One body under validation."""

    def __init__(self, body: Body, factory: EnvFactory, import_folder: str) -> None:
        self.body, self.factory, self.import_folder = body, factory, import_folder
        self.latest: Row | None = None
        self.best: Row | None = None
        self.best_policy: dict[str, Any] | None = None
        self.can_film = body.config.video and factory.can_render

    def policy_state(self, steps: int) -> dict[str, Any]:
        body = self.body
        return policy_state(body.config, body.interface, body.model, steps, self.import_folder)

    def validate(self, steps: int) -> Row:
        body, config = self.body, self.body.config
        rng = generator(config.seed, "validation")
        row = evaluate(
            body.model, body.interface, self.factory, config.validation_episodes, rng, config.acts_greedily
        )
        self.latest = row | {"steps": steps}
        allowed = meets_limits(row, config)
        if is_best := allowed and (self.best is None or row["return_mean"] >= self.best["return_mean"]):
            self.best = self.latest
            self.best_policy = treefile.decode(treefile.encode(self.policy_state(steps)))
        costs = "".join(f", {name} {brief(row[f'{name}_mean'])}" for name in config.cost_names)
        note = " (best)" if is_best else "" if allowed else " (over the limit)"
        log.info(
            "validation%s at %s steps: return %s +- %s%s%s",
            body.name and f" of {body.name}",
            *(f"{steps:,}", brief(row["return_mean"]), brief(row["return_std"]), costs, note),
        )
        return {f"validation/{name}": value for name, value in row.items()}

    def film(self, steps: int, folder: RunFolder) -> None:
        name, config = self.body.name, self.body.config
        path = folder.videos / f"step-{steps:012d}{name and '-'}{name}.mp4"
        seed = int(draw_seeds(generator(config.seed, "validation"), 1)[0])
        try:
            path.parent.mkdir(exist_ok=True)
            policy = Policy(self.policy_state(steps))
            film(policy, self.factory, path, seed, config.video_seconds, config.acts_greedily)
            log.info("video: %s", path)
        except Exception as error:  # a run is worth more than its video
            self.can_film = False
            cause = error if isinstance(error, RenderingError) else repr(error)
            log.warning("no video: %s. Training goes on; --no-video silences this.", str(cause).rstrip("."))


class Validator:
    def __init__(self, folder: RunFolder, subjects: Sequence[Subject]) -> None:
        self.folder, self.subjects = folder, {subject.body.name: subject for subject in subjects}
        self.began, self.seconds = time.monotonic(), 0.0
        self.video_seconds = _FIRST_GUESS_AT_VIDEO_SECONDS

    @property
    def latest(self) -> Row | None:
        return self._merged({name: subject.latest for name, subject in self.subjects.items()})

    @property
    def best(self) -> Row | None:
        """Each body has its own best, since its policy plays without the others."""
        return self._merged({name: subject.best for name, subject in self.subjects.items()})

    def policy_state(self, steps: int) -> dict[str, Any]:
        return merged_policies({name: subject.policy_state(steps) for name, subject in self.subjects.items()})

    def validate(self, steps: int, is_last: bool) -> Row:
        began, subjects = time.monotonic(), self.subjects.values()
        rows = {name: subject.validate(steps) for name, subject in self.subjects.items()}
        if any(subject.best is subject.latest for subject in subjects):
            self._write_best()
        # Videos are in no metric, so the clock may decide on them. Room is kept for the last one.
        if is_last or self.seconds + 2 * self.video_seconds < _SHARE_OF_TIME * (began - self.began):
            filming = time.monotonic()
            for subject in subjects:
                if subject.can_film:
                    subject.film(steps, self.folder)
            self.video_seconds = time.monotonic() - filming
        self.seconds += time.monotonic() - began
        return merged_row(rows, "validation/return_mean")

    def state_dict(self) -> dict[str, Any]:
        return {name: (own.latest, own.best, own.best_policy) for name, own in self.subjects.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Also puts the best policy's file back as it was, since a killed launch may have moved it on."""
        for name, subject in self.subjects.items():
            subject.latest, subject.best, subject.best_policy = state[name]
        self._write_best()

    def _write_best(self) -> None:
        if policies := {name: own.best_policy for name, own in self.subjects.items() if own.best_policy}:
            replace_file(self.folder.best_policy, treefile.encode(merged_policies(policies)))
        else:
            self.folder.best_policy.unlink(missing_ok=True)

    def _merged(self, rows: dict[str, Row | None]) -> Row | None:
        merged = merged_row({name: row or {} for name, row in rows.items()}, "return_mean")
        return merged | {"steps": max(row["steps"] for row in rows.values() if row)} if merged else None
