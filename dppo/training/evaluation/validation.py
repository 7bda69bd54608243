"""Rank 0's periodic look at each body's policy: fixed seeds, the best policy so far, and video."""

import logging
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dppo.algorithms.body import Body
from dppo.config import Config
from dppo.envs.attributes import beside_first_env
from dppo.envs.checks.copies import COUPLINGS, IGNORES_SEED, find_coupling, ignores_seed, shared_simulator
from dppo.envs.normalizing import Statistics, statistics_of_first
from dppo.errors import InputError, TrainingError
from dppo.parallel.signals import StopSignals
from dppo.parallel.statistics import Row
from dppo.plugins import Reference, explain
from dppo.policy.policy import Policy, policy_state
from dppo.runs import treefile
from dppo.runs.bodies import merged_policies, merged_row
from dppo.runs.disk import replace_file
from dppo.runs.folder import RunFolder
from dppo.runs.stopping import Interrupted
from dppo.text import brief
from dppo.training.evaluation.attempts import Attempts
from dppo.training.evaluation.episode_info import info_row
from dppo.training.evaluation.episodes import film_validation, limited_costs, play_at_random
from dppo.training.evaluation.scores import label, metric_name, missing_metric, score_names, standing
from dppo.training.evaluation.validation_episodes import Terms, play_validation

_SHARE_OF_TIME = 0.08
_STEPS_TO_FIND_A_METRIC = 1000
_FIRST_GUESS_AT_VIDEO_SECONDS = 3.0
Policies = dict[str, dict[str, Any]]
"""Each body's, as a policy file holds it."""
log = logging.getLogger(__name__)


class BodyValidator:
    """Validates and films one body."""

    def __init__(self, body: Body, folder: RunFolder, import_folder: str) -> None:
        self.body, self.factory = body, body.groups[0].factory
        self.folder, self.import_folder = folder, import_folder
        self.latest: Row | None = None
        self.best: Row | None = None
        self.best_policy: dict[str, Any] | None = None
        self.can_film = body.config.video and self.factory.can_render
        self.awaits_the_end = False
        """Whether its env can't be open beside the training envs, and so plays only once they are closed."""
        self.training_scores: Row = {}
        """If its simulator allows no second one: the scores of the latest episodes of training."""
        self.latest_terms = Terms()
        self.ignores_seed: bool | None = None
        """None until the first validation has tried it."""

    def policy_state(self, steps: int) -> dict[str, Any]:
        body = self.body
        statistics = self._wrapper_statistics()
        return policy_state(body.config, body.interface, body.model, steps, self.import_folder, statistics)

    def try_copies(self, is_validated: bool, has_many: bool) -> bool:
        """Returns whether the copies share a simulator. `has_many` says that a rank has more than one."""
        config = self.body.config
        coupling = find_coupling(self.factory, self.body.interface) if has_many or is_validated else None
        if coupling == "unrepeatable" and not self.body.groups[0].env.journals:
            coupling = None  # an env with a state_dict may well change between episodes
        self.awaits_the_end = coupling in ("shared", "exclusive")
        if coupling == "remembering":
            if not (self.factory.wrapper_normalizes or self.factory.wrapper_scales_rewards):
                log.info("%s %s.", config.env, COUPLINGS[coupling])
        elif coupling and not self.awaits_the_end:
            log.warning("%s %s.", config.env, COUPLINGS[coupling])
        elif coupling and is_validated and not (coupling == "shared" and has_many):
            log.warning(
                "%s %s, so validation and video wait until training has ended. Until then, `dppo eval` can score "
                "the run from another process.",
                *(config.env, COUPLINGS[coupling]),
            )
        return coupling == "shared"

    def try_envs(self) -> str | None:
        """Returns what is wrong with --best-metric. That may come only at an episode's end, so it takes whole ones."""
        config, name = self.body.config, metric_name(self.body.config.best_metric)
        if self.factory.is_one_per_process:
            return None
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
    def terms(self) -> Terms:
        """The terms of the next validation. An earlier dppo's best was not tested on new episodes, and sets no bar."""
        has_bar = self.best and (self.best.get("feasible") or not self.body.config.cost_names)
        step_limit = int((self.latest or {}).get("next_step_limit", 0)) or None
        in_turn = self.awaits_the_end or bool(self.ignores_seed)
        return Terms(in_turn, self.best if has_bar else None, step_limit)

    def note_training(self, row: Row) -> None:
        if self.factory.is_one_per_process and "episode/return_mean" in row:
            of_episodes = {
                name.removeprefix("episode/"): value
                for name, value in row.items()
                if name.startswith("episode/")
            }
            of_infos = {
                name: mean for name, mean in row.items() if re.fullmatch("(final_)?info/.*_mean", name)
            }
            self.training_scores = {"episodes": int(of_episodes.pop("count"))} | of_episodes | of_infos

    def play(self, state: dict[str, Any], on_step: Callable[[], None]) -> Row:
        if self.factory.is_one_per_process:
            if not self.training_scores:
                raise InputError("no episode of training has ended yet")
            return self.training_scores
        body, config, policy = self.body, self.body.config, Policy(state)
        self.factory.wrapper_statistics = policy.statistics
        if self.awaits_the_end:
            body.close()
        if self.ignores_seed is None:
            self.ignores_seed = ignores_seed(self.factory, body.interface, on_step)
            if self.ignores_seed:
                log.warning("%s %s. Validation plays in turn on one copy.", config.env, IGNORES_SEED)
        self.latest_terms = self.terms
        return play_validation(policy, self.factory, self.latest_terms, on_step)

    def note(self, row: Row, state: dict[str, Any]) -> Row:
        body, config, steps = self.body, self.body.config, state["steps"]
        bar, metric, self.latest = self.terms.best, config.best_metric, row | {"steps": steps}
        if metric_name(metric) not in row and "cut_episodes" not in row:
            log.warning("%s Until it has, the return picks the best.", missing_metric(metric, row))
        is_allowed = bool(row.get("feasible")) or not config.cost_names
        if is_best := is_allowed and (bar is None or standing(row, metric) >= standing(bar, metric)):
            self.best = self.latest
            self.best_policy = state | ({"feasible": True} if config.cost_names else {})
        log.info(
            "validation%s at %s steps: %s%s",
            *(body.name and f" of {body.name}", f"{steps:,}", _in_words(row, config), " (best)" * is_best),
        )
        return {f"validation/{name}": value for name, value in row.items()}

    def video_path(self, steps: int) -> Path:
        return self.folder.videos / f"step-{steps:012d}{self.body.name and '-'}{self.body.name}.mp4"

    def note_video(self, steps: int, problem: str | None) -> None:
        if problem is None:
            log.info("video: %s", self.video_path(steps))
        else:
            self.can_film = False
            log.warning("no video: %s. Training goes on; --no-video silences this.", problem.rstrip("."))

    def _wrapper_statistics(self) -> Statistics:
        """Evaluation's copies get the statistics of the first training env, or the saved ones until it runs."""
        env = self.body.groups[0].env
        if env.obs and self.factory.wrapper_normalizes and self.body.groups[0].is_open:
            self.factory.wrapper_statistics = beside_first_env(env.simulator, statistics_of_first)
        return self.factory.wrapper_statistics


class Validator:
    def __init__(
        self, bodies: Sequence[Body], folder: RunFolder, import_folder: str, finish_saving: Callable[[], None]
    ) -> None:
        """`finish_saving` is called before each validation and video, either of which may crash this process."""
        self.bodies, self.folder, self.finish_saving = bodies, folder, finish_saving
        self.by_body = {body.name: BodyValidator(body, folder, import_folder) for body in bodies}
        self.began, self.seconds = time.monotonic(), 0.0
        self.video_seconds = _FIRST_GUESS_AT_VIDEO_SECONDS
        self.played: dict[str, Row] = {}
        """Each body's scores in the latest validation of this process."""

    @property
    def latest(self) -> Row | None:
        return self._merged({name: validator.latest for name, validator in self.by_body.items()})

    @property
    def best(self) -> Row | None:
        """Each body has its own best, since its policy plays without the others."""
        return self._merged({name: validator.best for name, validator in self.by_body.items()})

    def policy_state(self, steps: int) -> dict[str, Any]:
        return merged_policies(self._policies(steps))

    def try_copies(self, launch: int, is_validated: bool) -> list[Body]:
        """Comes first in a launch. Returns the bodies whose training envs must be made anew."""
        self.validations = Attempts(self.folder, "validation", launch)
        self.videos = Attempts(self.folder, "video", launch)
        harmed, crowded = [], self._crowded()
        if not self.validations.is_given_up:
            # Training meets any fault of the env itself, and reports it.
            with suppress(Exception, SystemExit), self.validations.recorded(is_whole=False):
                harmed = [
                    body
                    for body in self.bodies
                    if self.by_body[body.name].try_copies(is_validated, body in crowded)
                ]
        for body in (body for body in harmed if body in crowded):
            raise shared_simulator(body.config.env)
        return harmed

    def _crowded(self) -> list[Body]:
        """The bodies of whose env some rank has several copies."""
        sources = [Reference.parse(body.config.env) for body in self.bodies]
        envs = [(source.source, source.name) for source in sources]
        return [
            body
            for body, env in zip(self.bodies, envs, strict=True)
            if envs.count(env) > 1 or body.config.num_envs > body.streams[0].reducer.world.size
        ]

    def open(self, tries_envs: bool) -> None:
        """Puts the best policy's file back as it was, since a killed launch may have moved it on."""
        self._write_best()
        if tries_envs and not (self.validations.is_given_up or self.awaits_the_end):
            problems = []
            with (
                suppress(Interrupted),
                _surviving("validation is going to fail"),
                self.validations.recorded(is_whole=False),
            ):
                problems = list(filter(None, map(BodyValidator.try_envs, self.by_body.values())))
            if problems:
                raise InputError(problems[0])

    def snapshot(self, steps: int) -> Policies:
        return treefile.copied(self._policies(steps))

    def validate(self, policies: Policies, is_last: bool, on_step: Callable[[], None]) -> Row:
        """Returns the scores, which are empty if the validation failed or has to wait."""
        self.finish_saving()
        began, self.played, steps = time.monotonic(), {}, next(iter(policies.values()))["steps"]
        if not self.validations.is_given_up and (is_last or not self.awaits_the_end):
            with _surviving(f"no validation at {steps:,} steps"), self.validations.recorded():
                self.played = {
                    name: self.by_body[name].play(policies[name], on_step) for name in self.by_body
                }
        self.seconds += time.monotonic() - began
        return self.note(self.played, policies)

    def note(self, played: dict[str, Row], policies: Policies) -> Row:
        """Takes each body's scores, keeps the best policies, and returns the validation's part of the metric row."""
        rows = {name: self.by_body[name].note(row, policies[name]) for name, row in played.items()}
        if rows and any(validator.best is validator.latest for validator in self.by_body.values()):
            self._write_best()
        return merged_row(rows, "validation/return_mean") if rows else {}

    @property
    def filmable(self) -> list[BodyValidator]:
        return [validator for validator in self.by_body.values() if validator.can_film]

    def to_film(self, is_last: bool) -> list[BodyValidator]:
        """Videos are in no metric, so the clock may decide on them. Room is kept for the last one."""
        has_time = self.seconds + 2 * self.video_seconds < _SHARE_OF_TIME * (time.monotonic() - self.began)
        is_due = is_last or (has_time and not self.awaits_the_end)
        is_given_up = self.videos.is_given_up or self.validations.is_given_up
        return self.filmable if is_due and not is_given_up else []

    def film(self, steps: int, is_last: bool, on_step: Callable[[], None]) -> None:
        began = time.monotonic()
        if filming := self.to_film(is_last):
            self.finish_saving()
            with self.videos.recorded():
                for validator in filming:
                    policy, path = Policy(validator.policy_state(steps)), validator.video_path(steps)
                    validator.note_video(steps, film_validation(policy, validator.factory, path, on_step))
            self.note_video_seconds(time.monotonic() - began)

    def note_video_seconds(self, seconds: float) -> None:
        self.video_seconds = seconds
        self.seconds += seconds

    def state_dict(self) -> dict[str, Any]:
        return {name: (kept.latest, kept.best, kept.best_policy) for name, kept in self.by_body.items()}

    def wrapper_statistics(self) -> dict[str, Statistics]:
        return {name: validator.factory.wrapper_statistics for name, validator in self.by_body.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, validator in self.by_body.items():
            validator.latest, validator.best, validator.best_policy = state[name]

    @property
    def awaits_the_end(self) -> bool:
        return any(validator.awaits_the_end for validator in self.by_body.values())

    def _policies(self, steps: int) -> Policies:
        return {name: validator.policy_state(steps) for name, validator in self.by_body.items()}

    def _write_best(self) -> None:
        best = {name: validator.best_policy for name, validator in self.by_body.items()}
        if policies := {name: policy for name, policy in best.items() if policy}:
            replace_file(self.folder.best_policy, treefile.encode(merged_policies(policies)))

    def _merged(self, rows: dict[str, Row | None]) -> Row | None:
        merged = merged_row({name: row or {} for name, row in rows.items()}, "return_mean")
        return merged | {"steps": max(row["steps"] for row in rows.values() if row)} if merged else None


def _in_words(row: Row, config: Config) -> str:
    costs = limited_costs(row, config)
    shown = {label(name): row[name] for name in score_names(row, config.best_metric)} | costs
    if "cut_episodes" in row:
        text = f"reward per step {brief(row['reward_per_step'])}"
    else:
        text = f"return {brief(row['return_mean'])} +- {brief(row['return_std'])}"
    text += "".join(f", {name} {brief(value)}" for name, value in shown.items() if not math.isnan(value))
    if "trial/episodes" in row:
        names = [name for name in costs if f"trial/{name}" in row]
        text += f"; on {row['trial/episodes']:,} new episodes"
        text += f", return {brief(row['trial/return_mean'])}" if "trial/return_mean" in row else ""
        text += "".join(f", {name} {brief(row[f'trial/{name}'])}" for name in names)
    return text + " (not shown to keep the limit)" * (row.get("feasible") == 0)


@contextmanager
def _surviving(consequence: str) -> Iterator[None]:
    """A run is worth more than its validation."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if not isinstance(error, InputError | TrainingError) and (signal := StopSignals.wait_for_stop()):
            raise Interrupted(signal) from error  # which has ended the env's own processes
        cause = str(error) if isinstance(error, InputError | TrainingError) else explain(error)
        log.warning(
            "%s: %s. Training goes on; --validate-every 0 silences this.", consequence, cause.rstrip(".")
        )
