"""Rank 0's periodic look at the policy: fixed seeds, the best policy so far, and video."""

import logging
import time
from collections.abc import Callable
from typing import Any

from dppo.envs.factory import EnvFactory
from dppo.envs.rendering import RenderingError
from dppo.maths.seeds import draw_seeds, generator
from dppo.nets.actor_critic import ActorCritic
from dppo.runs import treefile
from dppo.runs.disk import replace_file
from dppo.runs.display import brief
from dppo.runs.evaluation import evaluate, film, meets_limits
from dppo.runs.folder import RunFolder
from dppo.runs.metrics import Row
from dppo.runs.policy import Policy
from dppo.spaces.interface import Interface

_SHARE_OF_TIME = 0.08
_FIRST_GUESS_AT_VIDEO_SECONDS = 3.0
log = logging.getLogger(__name__)


class Validator:
    def __init__(
        self,
        folder: RunFolder,
        factory: EnvFactory,
        interface: Interface,
        model: ActorCritic,
        policy_state: Callable[[int], dict[str, Any]],
    ) -> None:
        self.folder, self.factory, self.config = folder, factory, factory.config
        self.interface, self.model, self.policy_state = interface, model, policy_state
        self.latest: Row | None = None
        self.best: Row | None = None
        self.best_policy: dict[str, Any] | None = None
        self.can_film = self.config.video and factory.can_render
        self.began, self.seconds = time.monotonic(), 0.0
        self.video_seconds = _FIRST_GUESS_AT_VIDEO_SECONDS

    def validate(self, steps: int, is_last: bool) -> Row:
        began, config = time.monotonic(), self.config
        rng = generator(config.seed, "validation")
        row = evaluate(
            self.model, self.interface, self.factory, config.validation_episodes, rng, config.acts_greedily
        )
        self.latest = row | {"steps": steps}
        allowed = meets_limits(row, config)
        if is_best := allowed and (self.best is None or row["return_mean"] >= self.best["return_mean"]):
            data = treefile.encode(self.policy_state(steps))
            self.best, self.best_policy = self.latest, treefile.decode(data)
            replace_file(self.folder.best_policy, data)
        costs = "".join(f", {name} {brief(row[f'{name}_mean'])}" for name in config.cost_names)
        note = " (best)" if is_best else "" if allowed else " (over the limit)"
        log.info(
            "validation at %s steps: return %s +- %s%s%s",
            *(f"{steps:,}", brief(row["return_mean"]), brief(row["return_std"]), costs, note),
        )
        # Videos are in no metric, so the clock may decide on them. Room is kept for the last one.
        affordable = self.seconds + 2 * self.video_seconds < _SHARE_OF_TIME * (began - self.began)
        if self.can_film and (is_last or affordable):
            self._film(steps)
        self.seconds += time.monotonic() - began
        return {f"validation/{name}": value for name, value in row.items()}

    def state_dict(self) -> dict[str, Any]:
        return {"latest": self.latest, "best": self.best, "best_policy": self.best_policy}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Also puts the best policy's file back as it was, since a killed launch may have moved it on."""
        self.latest, self.best, self.best_policy = state["latest"], state["best"], state["best_policy"]
        if self.best_policy:
            replace_file(self.folder.best_policy, treefile.encode(self.best_policy))
        else:
            self.folder.best_policy.unlink(missing_ok=True)

    def _film(self, steps: int) -> None:
        began, config = time.monotonic(), self.config
        path = self.folder.videos / f"step-{steps:012d}.mp4"
        seed = int(draw_seeds(generator(config.seed, "validation"), 1)[0])
        try:
            path.parent.mkdir(exist_ok=True)
            film(
                Policy(self.policy_state(steps)),
                self.factory,
                path,
                seed,
                config.video_seconds,
                config.acts_greedily,
            )
            log.info("video: %s", path)
        except Exception as error:  # a run is worth more than its video
            self.can_film = False
            cause = error if isinstance(error, RenderingError) else repr(error)
            log.warning("no video: %s. Training goes on; --no-video silences this.", str(cause).rstrip("."))
        self.video_seconds = time.monotonic() - began
