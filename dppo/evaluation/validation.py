"""Rank 0's periodic look at each body's policy: fixed seeds, the best policy so far, and video."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dppo.algorithms.base import Body
from dppo.envs.copies import COUPLINGS, IGNORES_SEED, find_coupling, ignores_seed
from dppo.envs.factory import EnvFactory
from dppo.envs.normalizing import Statistics, statistics_of
from dppo.errors import InputError, TrainingError
from dppo.evaluation.attempts import Attempts
from dppo.evaluation.episode_info import info_row
from dppo.evaluation.episodes import (
    film_validation,
    limited_costs,
    meets_limits,
    play_at_random,
    play_validation,
)
from dppo.evaluation.scores import label, metric_name, missing_metric, score_names, standing
from dppo.parallel.statistics import Row
from dppo.plugins import explain
from dppo.policy.policy import Policy, policy_state
from dppo.runs import treefile
from dppo.runs.bodies import merged_policies, merged_row
from dppo.runs.disk import replace_file
from dppo.runs.folder import RunFolder
from dppo.text import brief

_SHARE_OF_TIME = 0.08
_STEPS_TO_FIND_A_METRIC = 1000
_FIRST_GUESS_AT_VIDEO_SECONDS = 3.0
Policies = dict[str, dict[str, Any]]
"""Each body's, as a policy file holds it."""
log = logging.getLogger(__name__)


class BodyValidator:
    """Validates and films one body."""

    def __init__(self, body: Body, factory: EnvFactory, import_folder: str) -> None:
        self.body, self.factory, self.import_folder = body, factory, import_folder
        self.latest: Row | None = None
        self.best: Row | None = None
        self.best_policy: dict[str, Any] | None = None
        self.can_film = body.config.video and factory.can_render
        self.awaits_the_end = False
        """Whether its env can't be open beside the training envs, and so plays only once they are closed."""
        self.ignores_seed: bool | None = None
        """None until the first validation has tried it."""

    def policy_state(self, steps: int) -> dict[str, Any]:
        body = self.body
        statistics = self._wrapper_statistics()
        return policy_state(body.config, body.interface, body.model, steps, self.import_folder, statistics)

    def try_copies(self, is_validated: bool) -> bool:
        """Returns whether the trial's copies may have harmed the training envs."""
        config, has_many = self.body.config, sum(shard.num_envs for shard in self.body.shards) > 1
        coupling = find_coupling(self.factory, self.body.interface) if has_many or is_validated else None
        if coupling == "unrepeatable" and not self.body.groups[0].env.journals:
            coupling = None  # an env with a state_dict may well change between episodes
        self.awaits_the_end = coupling in ("shared", "exclusive")
        if coupling == "shared" and has_many:
            log.warning(
                "%s %s. Its training numbers are wrong: set --num-envs to the number of ranks.",
                *(config.env, COUPLINGS[coupling]),
            )
        if coupling and self.awaits_the_end and is_validated:
            log.warning(
                "%s %s, so validation and video wait until training has ended. Until then, `dppo eval` can score "
                "the run from another process.",
                *(config.env, COUPLINGS[coupling]),
            )
        elif coupling and not (self.awaits_the_end or self.factory.warnings):
            log.warning("%s %s.", config.env, COUPLINGS[coupling])
        return coupling == "shared"

    def try_envs(self) -> str | None:
        """Returns what is wrong with --best-metric. That may come only at an episode's end, so it takes whole ones."""
        config, name = self.body.config, metric_name(self.body.config.best_metric)
        steps = _STEPS_TO_FIND_A_METRIC if "info/" in name else 1
        played = play_at_random(self.body.interface, self.factory, config.validation_episodes, steps)
        if "info/" not in name or name in (row := info_row(played.infos)):
            return None
        problem = missing_metric(config.best_metric, row)
        is_certain = "info/" not in config.best_metric and not played.cut.all()
        if is_certain and not self.body.name:  # other bodies may have it
            return f"{problem} Write final_info/KEY for one that random actions don't bring."
        log.warning("%s That was under random actions; it may come later.", problem)
        return None

    @property
    def in_turn(self) -> bool:
        """Whether a validation plays all its episodes on one copy of the env."""
        return self.awaits_the_end or bool(self.ignores_seed)

    def play(self, state: dict[str, Any], on_step: Callable[[], None]) -> Row:
        body, config, policy = self.body, self.body.config, Policy(state)
        self.factory.wrapper_statistics = policy.wrapper_statistics
        if self.awaits_the_end:
            body.close()
        if self.ignores_seed is None:
            self.ignores_seed = ignores_seed(self.factory, body.interface, on_step)
            if self.ignores_seed:
                log.warning("%s %s. Validation plays in turn on one copy.", config.env, IGNORES_SEED)
        return play_validation(policy, self.factory, self.in_turn, on_step)

    def note(self, row: Row, state: dict[str, Any]) -> Row:
        body, config, steps = self.body, self.body.config, state["steps"]
        self.latest = row | {"steps": steps}
        allowed = meets_limits(row, config)
        metric = config.best_metric
        if metric_name(metric) not in row:
            log.warning("%s Until it has, the return picks the best.", missing_metric(metric, row))
        if is_best := allowed and (self.best is None or standing(row, metric) >= standing(self.best, metric)):
            self.best = self.latest
            self.best_policy = state
        shown = {label(name): row[name] for name in score_names(row, metric)} | limited_costs(row, config)
        others = "".join(f", {name} {brief(value)}" for name, value in shown.items())
        note = " (best)" if is_best else "" if allowed else " (over the limit)"
        log.info(
            "validation%s at %s steps: return %s +- %s%s%s",
            body.name and f" of {body.name}",
            *(f"{steps:,}", brief(row["return_mean"]), brief(row["return_std"]), others, note),
        )
        return {f"validation/{name}": value for name, value in row.items()}

    def video_path(self, steps: int, folder: RunFolder) -> Path:
        return folder.videos / f"step-{steps:012d}{self.body.name and '-'}{self.body.name}.mp4"

    def note_video(self, path: Path, problem: str | None) -> None:
        if problem is None:
            log.info("video: %s", path)
        else:
            self.can_film = False
            log.warning("no video: %s. Training goes on; --no-video silences this.", problem.rstrip("."))

    def _wrapper_statistics(self) -> Statistics:
        """Those of the first training env, which evaluation's copies then get. Until it runs, the saved ones."""
        env = self.body.groups[0].env
        if env.obs and hasattr(env.simulator, "first_env"):
            self.factory.wrapper_statistics = statistics_of(env.simulator.first_env)
        return self.factory.wrapper_statistics


class Validator:
    def __init__(
        self, folder: RunFolder, by_body: Sequence[BodyValidator], finish_saving: Callable[[], None]
    ) -> None:
        """`finish_saving` is called before each validation and video, either of which may crash this process."""
        self.finish_saving = finish_saving
        self.folder, self.by_body = folder, {own.body.name: own for own in by_body}
        self.began, self.seconds = time.monotonic(), 0.0
        self.video_seconds = _FIRST_GUESS_AT_VIDEO_SECONDS
        self.played: dict[str, Row] = {}
        """Each body's scores in the latest validation of this process."""

    @property
    def latest(self) -> Row | None:
        return self._merged({name: own.latest for name, own in self.by_body.items()})

    @property
    def best(self) -> Row | None:
        """Each body has its own best, since its policy plays without the others."""
        return self._merged({name: own.best for name, own in self.by_body.items()})

    def policy_state(self, steps: int) -> dict[str, Any]:
        return merged_policies({name: own.policy_state(steps) for name, own in self.by_body.items()})

    def try_copies(self, launch: int, is_validated: bool) -> list[Body]:
        """Comes first in a launch. Returns the bodies whose training envs must be made anew."""
        self.validations = Attempts(self.folder, "validation", launch)
        self.videos = Attempts(self.folder, "video", launch)
        harmed = []
        if not self.validations.is_given_up:
            # Training meets any fault of the env itself, and reports it.
            with suppress(Exception, SystemExit), self.validations.recorded(is_whole=False):
                harmed = [own.body for own in self.by_body.values() if own.try_copies(is_validated)]
        return harmed

    def open(self, tries_envs: bool) -> None:
        """Puts the best policy's file back as it was, since a killed launch may have moved it on."""
        self._write_best()
        if tries_envs and not (self.validations.is_given_up or self.awaits_the_end):
            problems = []
            with _surviving("validation is going to fail"), self.validations.recorded(is_whole=False):
                problems = [problem for own in self.by_body.values() if (problem := own.try_envs())]
            if problems:
                raise InputError(problems[0])

    def snapshot(self, steps: int) -> Policies:
        return treefile.copied({name: own.policy_state(steps) for name, own in self.by_body.items()})

    def validate(self, policies: Policies, is_last: bool, on_step: Callable[[], None]) -> Row:
        """Empty if it failed, or has to wait."""
        self.finish_saving()
        began, self.played, steps = time.monotonic(), {}, next(iter(policies.values()))["steps"]
        if not self.validations.is_given_up and (is_last or not self.awaits_the_end):
            with _surviving(f"no validation at {steps:,} steps"), self.validations.recorded():
                self.played = {name: own.play(policies[name], on_step) for name, own in self.by_body.items()}
        self.seconds += time.monotonic() - began
        return self.note(self.played, policies)

    def note(self, played: dict[str, Row], policies: Policies) -> Row:
        """Takes each body's scores, keeps the best policies, and returns the validation's part of the metric row."""
        rows = {name: self.by_body[name].note(row, policies[name]) for name, row in played.items()}
        if rows and any(own.best is own.latest for own in self.by_body.values()):
            self._write_best()
        return merged_row(rows, "validation/return_mean") if rows else {}

    @property
    def filmable(self) -> list[BodyValidator]:
        return [own for own in self.by_body.values() if own.can_film]

    def to_film(self, is_last: bool) -> list[BodyValidator]:
        """Videos are in no metric, so the clock may decide on them. Room is kept for the last one."""
        has_time = self.seconds + 2 * self.video_seconds < _SHARE_OF_TIME * (time.monotonic() - self.began)
        is_due = is_last or (has_time and not self.awaits_the_end)
        return (
            self.filmable if is_due and not (self.videos.is_given_up or self.validations.is_given_up) else []
        )

    def film(self, steps: int, is_last: bool, on_step: Callable[[], None]) -> None:
        began = time.monotonic()
        if filming := self.to_film(is_last):
            self.finish_saving()
            with self.videos.recorded():
                for own in filming:
                    policy, path = Policy(own.policy_state(steps)), own.video_path(steps, self.folder)
                    own.note_video(path, film_validation(policy, own.factory, path, on_step))
            self.note_video_seconds(time.monotonic() - began)

    def note_video_seconds(self, seconds: float) -> None:
        self.video_seconds = seconds
        self.seconds += seconds

    def state_dict(self) -> dict[str, Any]:
        return {name: (own.latest, own.best, own.best_policy) for name, own in self.by_body.items()}

    def wrapper_statistics(self) -> dict[str, Statistics]:
        return {name: own.factory.wrapper_statistics for name, own in self.by_body.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, own in self.by_body.items():
            own.latest, own.best, own.best_policy = state[name]

    @property
    def awaits_the_end(self) -> bool:
        return any(own.awaits_the_end for own in self.by_body.values())

    def _write_best(self) -> None:
        if policies := {name: own.best_policy for name, own in self.by_body.items() if own.best_policy}:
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
