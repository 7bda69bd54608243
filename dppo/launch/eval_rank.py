"""One rank of `dppo eval`: get the policies from rank 0, and score them."""

import contextlib
import logging
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dppo import objects
from dppo.errors import InputError
from dppo.launch.membership import joining, read_on_root, wrong_rank_count
from dppo.launch.process import permanent_imports
from dppo.parallel.placement import usable_cores
from dppo.parallel.watchdog import Watchdog
from dppo.parallel.world import World
from dppo.policy.files import State, name_for_body, read_policy_states
from dppo.runs.fingerprints import forget_edited_modules
from dppo.runs.folder import RunFolder
from dppo.training.tracking.display import printing

Results = dict[str | None, dict[str, Any]]
"""Each body's score by its name; under None, that of a single policy."""
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    run: str
    checkpoint: str | None
    body: str | None
    trust_code: bool
    encoder: str | None
    episodes: int
    seed: int
    greedy: bool | None
    video: Path | None
    window: bool
    ranks: int | None
    overrides: Mapping[str, Any]
    """Options that replace the saved ones."""

    @property
    def ranks_to_start(self) -> int:
        return min(usable_cores() if self.ranks == 0 else self.ranks or 1, self.episodes)

    def read_states(self) -> dict[str | None, State]:
        states = read_policy_states(self.run, self.checkpoint, self.body, trust_code=self.trust_code)
        if len(states) > 1 and "env" in self.overrides:
            raise InputError(
                f"--env replaces one body's env: add --body, one of {', '.join(map(str, states))}"
            )
        return states


def run_eval_rank(read_request: Callable[[], Request]) -> Results | None:
    """Rank 0 gets the results. Bad input raises on every rank; any other failure aborts a job of several."""
    with (
        joining(whole_process=True) as member,
        contextlib.redirect_stdout(sys.stderr),  # envs print, and the result must stay parseable
        printing("warning", member.world.is_root),
    ):
        world = member.world
        request = read_on_root(world, lambda: _fitting(world, read_request()))
        results = _score_all(request, world, member.watchdog)
    return results if world.is_root else None


def _fitting(world: World, request: Request) -> Request:
    if request.ranks and world.size not in (request.ranks, request.ranks_to_start):
        raise wrong_rank_count(request.ranks, world)
    return request


def _score_all(request: Request, world: World, watchdog: Watchdog) -> Results:
    with permanent_imports():  # of torch, which bad flags don't wait for
        from dppo.policy.policy import Policy
        from dppo.training.evaluation.scoring import env_for, score_together

    video = request.video and request.video.absolute()  # an env may change the working directory
    # Only rank 0 reads the policy, since a run that is still training may replace it at any time.
    states = read_on_root(world, request.read_states)
    if run := next(iter(states.values())).get("run"):
        objects.given.update(read_on_root(world, RunFolder(run).read_arrays))
    for state in states.values():
        if "doubt" in state:
            log.warning("%s", state["doubt"].text)
    forget_edited_modules()
    with world.agreeing_on_input():
        policies = {body: Policy(state, request.encoder) for body, state in states.items()}
        timeout = request.overrides.get("hang_timeout", next(iter(policies.values())).config.hang_timeout)
        watchdog.set_timeout(timeout, starting=True)
        factories = {
            body: env_for(policy, request.overrides, request.episodes, world.size)
            for body, policy in policies.items()
        }
    watchdog.set_timeout(timeout)  # imports are over, the env's too
    results: Results = {
        body: score_together(
            world,
            policy,
            factories[body],
            request.episodes,
            request.seed,
            request.greedy,
            video and name_for_body(video, body),
            request.window,
        )
        for body, policy in policies.items()
    }
    for body, result in results.items():
        if request.video and "video" in result:
            result["video"] = str(name_for_body(request.video, body))
    return results
