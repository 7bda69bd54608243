"""Rank 0's periodic look at each body's policy: fixed seeds, the best policy so far, and video."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dppo.algorithms.base import Body
from dppo.envs.factory import EnvFactory
from dppo.envs.rendering import RenderingError
from dppo.errors import InputError, TrainingError
from dppo.maths.seeds import draw_seeds, generator
from dppo.plugins import explain
from dppo.runs import treefile
from dppo.runs.attempts import Attempts
from dppo.runs.bodies import merged_policies, merged_row
from dppo.runs.disk import replace_file
from dppo.runs.evaluation import evaluate, film, meets_limits, try_envs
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

    def play(self, on_step: Callable[[], None]) -> Row:
        body, config = self.body, self.body.config
        rng, episodes = generator(config.seed, "validation"), config.validation_episodes
        return evaluate(
            body.model, body.interface, self.factory, episodes, rng, config.acts_greedily, on_step
        )

    def note(self, row: Row, steps: int) -> Row:
        body, config = self.body, self.body.config
        self.latest = row | {"steps": steps}
        allowed = meets_limits(row, config)
        if is_best := allowed and (self.best is None or row["return_mean"] >= self.best["return_mean"]):
            self.best = self.latest
            self.best_policy = treefile.copied(self.policy_state(steps))
        costs = "".join(f", {name} {brief(row[f'{name}_mean'])}" for name in config.cost_names)
        note = " (best)" if is_best else "" if allowed else " (over the limit)"
        log.info(
            "validation%s at %s steps: return %s +- %s%s%s",
            body.name and f" of {body.name}",
            *(f"{steps:,}", brief(row["return_mean"]), brief(row["return_std"]), costs, note),
        )
        return {f"validation/{name}": value for name, value in row.items()}

    def film(self, steps: int, folder: RunFolder, on_step: Callable[[], None]) -> None:
        name, config = self.body.name, self.body.config
        path = folder.videos / f"step-{steps:012d}{name and '-'}{name}.mp4"
        seed = int(draw_seeds(generator(config.seed, "validation"), 1)[0])
        try:
            path.parent.mkdir(exist_ok=True)
            policy = Policy(self.policy_state(steps))
            film(policy, self.factory, path, seed, config.video_seconds, config.acts_greedily, on_step)
            log.info("video: %s", path)
        except (Exception, SystemExit) as error:  # a run is worth more than its video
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

    def open(self, launch: int, tries_envs: bool) -> None:
        """Puts the best policy's file back as it was, since a killed launch may have moved it on."""
        self._write_best()
        self.validations = Attempts(self.folder, "validation", launch)
        self.videos = Attempts(self.folder, "video", launch)
        if tries_envs and not self.validations.is_given_up:
            with _surviving("validation is going to fail"), self.validations.recorded(is_whole=False):
                for own in self.subjects.values():
                    try_envs(own.body.interface, own.factory, own.body.config.validation_episodes)

    def validate(self, steps: int, on_step: Callable[[], None]) -> Row:
        """Empty if it failed."""
        began, played = time.monotonic(), {}
        if not self.validations.is_given_up:
            with _surviving(f"no validation at {steps:,} steps"), self.validations.recorded():
                played = {name: subject.play(on_step) for name, subject in self.subjects.items()}
        rows = {name: self.subjects[name].note(row, steps) for name, row in played.items()}
        if rows and any(subject.best is subject.latest for subject in self.subjects.values()):
            self._write_best()
        self.seconds += time.monotonic() - began
        return merged_row(rows, "validation/return_mean") if rows else {}

    def film(self, steps: int, is_last: bool, on_step: Callable[[], None]) -> None:
        """Videos are in no metric, so the clock may decide on them. Room is kept for the last one."""
        began = time.monotonic()
        has_time = self.seconds + 2 * self.video_seconds < _SHARE_OF_TIME * (began - self.began)
        subjects = [subject for subject in self.subjects.values() if subject.can_film]
        if (
            subjects
            and (is_last or has_time)
            and not (self.videos.is_given_up or self.validations.is_given_up)
        ):
            with self.videos.recorded():
                for subject in subjects:
                    subject.film(steps, self.folder, on_step)
            self.video_seconds = time.monotonic() - began
            self.seconds += self.video_seconds

    def state_dict(self) -> dict[str, Any]:
        return {name: (own.latest, own.best, own.best_policy) for name, own in self.subjects.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, subject in self.subjects.items():
            subject.latest, subject.best, subject.best_policy = state[name]

    def _write_best(self) -> None:
        if policies := {name: own.best_policy for name, own in self.subjects.items() if own.best_policy}:
            replace_file(self.folder.best_policy, treefile.encode(merged_policies(policies)))

    def _merged(self, rows: dict[str, Row | None]) -> Row | None:
        merged = merged_row({name: row or {} for name, row in rows.items()}, "return_mean")
        return merged | {"steps": max(row["steps"] for row in rows.values() if row)} if merged else None


@contextmanager
def _surviving(consequence: str) -> Iterator[None]:
    """A run is worth more than its validation."""
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, InputError | TrainingError) else explain(error)
        log.warning(
            "%s: %s. Training goes on; --validate-every 0 silences this.", consequence, cause.rstrip(".")
        )
