"""Plays whole episodes with a policy. Each env plays exactly one, so short ones are not favoured."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from dppo.config import Config
from dppo.envs import rendering
from dppo.envs.adapters.wrappers import Env
from dppo.envs.batched import closing_env
from dppo.envs.checks.probe import random_actions
from dppo.envs.encoded import EncodedEnv
from dppo.envs.factory import EnvFactory
from dppo.errors import InputError, TrainingError
from dppo.maths.seeds import draw_seeds, generator
from dppo.parallel.statistics import OUTCOME, Row
from dppo.plugins import explain
from dppo.policy.policy import Policy, action_generator
from dppo.spaces.interface import Interface
from dppo.spaces.observations import Obs
from dppo.training.evaluation import video, window
from dppo.training.evaluation.episode_info import EpisodeInfo, EpisodeInfos
from dppo.training.evaluation.scores import LONGEST_EPISODE, score_names

MOST_AT_ONCE = 32
log = logging.getLogger(__name__)


class Episodes(NamedTuple):
    totals: np.ndarray
    """`[episodes, 2 + costs]`: length, return and costs."""
    cut: np.ndarray
    """`[episodes]`: whether the step limit ended it."""
    infos: list[EpisodeInfo]


Act = Callable[[Obs, np.ndarray], np.ndarray]
"""From the observations, and which envs still play, to the actions."""


def play(
    policy: Policy,
    factory: EnvFactory,
    episodes: int,
    rng: np.random.Generator,
    on_step: Callable[[], None] = lambda: None,
    in_turn: bool = False,
    step_limit: int | None = None,
) -> Episodes:
    """`in_turn` plays all episodes on one copy of the env. `step_limit` is for an env that has no time limit."""
    config, model = factory.config, policy.model

    def begin(seeds: np.ndarray) -> Act:
        count, noise_rng = len(seeds), None if config.acts_greedily else rng
        states = model.blank_states(count)

        def act(obs: Obs, _playing: np.ndarray) -> np.ndarray:
            on_step()
            noise = model.distribution.draw_noise(noise_rng, (count,)) if noise_rng else None
            return policy.step(obs, states, noise)

        return act

    groups = in_groups(draw_seeds(rng, episodes), episodes if in_turn else MOST_AT_ONCE)
    return joined(
        [_play(begin, policy.interface, factory, seeds, in_turn, step_limit=step_limit) for seeds in groups]
    )


def film_validation(
    policy: Policy, factory: EnvFactory, path: Path, on_step: Callable[[], None]
) -> str | None:
    """Returns why there is no video, if there is none. A run is worth more than its video."""
    config, policy = factory.config, policy.within(factory)
    seed = int(draw_seeds(generator(config.seed, "validation"), 1)[0])
    try:
        path.parent.mkdir(exist_ok=True)
        film(policy, factory, path, seed, config.video_seconds, config.acts_greedily, on_step)
    except (Exception, SystemExit) as error:
        if isinstance(error, TrainingError):  # a worker's, with a traceback
            return str(error).splitlines()[0]
        return str(error if isinstance(error, rendering.RenderingError) else explain(error))
    return None


def play_at_random(interface: Interface, factory: EnvFactory, episodes: int, most_steps: int) -> Episodes:
    """Makes, resets, steps and closes as many envs as `play` would."""
    rng = np.random.default_rng(0)
    seeds = draw_seeds(rng, min(episodes, MOST_AT_ONCE))

    def act(obs: Obs, _playing: np.ndarray) -> np.ndarray:
        return random_actions(interface, obs, rng)

    return _play(lambda _: act, interface, factory, seeds, most_steps=most_steps)


def play_replayably(
    policy: Policy, factory: EnvFactory, seeds: np.ndarray, greedy: bool, in_turn: bool = False
) -> Episodes:
    """Each episode as `policy.reset(seed)` and `policy.act` would play it, whatever is played beside it."""
    begin = _acting_together if policy.compiled else _acting_singly

    def with_noise(group: np.ndarray) -> Act:
        return begin(policy, [None if greedy else action_generator(seed) for seed in group.tolist()])

    return _play(with_noise, policy.interface, factory, seeds, in_turn)


def _acting_singly(policy: Policy, rngs: Sequence[np.random.Generator | None]) -> Act:
    """Rounding depends on a batch's shape, so the envs step together but the policy takes one at a time."""
    states, actions = [policy.model.blank_states(1) for _ in rngs], {}

    def act(obs: Obs, playing: np.ndarray) -> np.ndarray:
        for row in np.flatnonzero(playing).tolist():
            one_obs = {name: values[row : row + 1] for name, values in obs.items()}
            noise = policy.model.distribution.draw_noise(rng, (1,)) if (rng := rngs[row]) else None
            actions[row] = policy.step(one_obs, states[row], noise)
        return np.concatenate(list(actions.values()))

    return act


def _acting_together(policy: Policy, rngs: Sequence[np.random.Generator | None]) -> Act:
    """The compiled kernels take all envs in one call, and still round each as they would alone."""
    states, distribution = policy.model.blank_states(len(rngs)), policy.model.distribution
    noise = np.zeros((len(rngs), distribution.noise), np.float32)

    def act(obs: Obs, playing: np.ndarray) -> np.ndarray:
        for row in np.flatnonzero(playing).tolist():
            if rng := rngs[row]:
                noise[row] = distribution.draw_noise(rng, (1,))
        return policy.step(obs, states, noise if any(rngs) else None)

    return act


def in_groups(seeds: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(seeds, range(size, len(seeds), size))


def joined(groups: Sequence[Episodes]) -> Episodes:
    totals, cut, infos = zip(*groups, strict=True)
    return Episodes(np.concatenate(totals), np.concatenate(cut), [*chain(*infos)])


def _warn_of_oddities(episodes: Episodes, config: Config) -> None:
    totals, cut, infos = episodes
    if diverged := sum(bool(info.get("diverged", [0])[0]) for info in infos):
        log.warning(
            "the physics diverged in %d of %d evaluation episodes, which ended there", diverged, len(infos)
        )
    if cut.any():
        log.warning(
            "%d of %d evaluation episodes were cut after %s steps, so there is no return, only a reward per step. "
            "Set --max-episode-steps if the env never ends, or else raise --evaluation-step-limit.",
            *(cut.sum(), len(cut), f"{totals[:, 0].max():,.0f}"),
        )
    ends = Counter(f"final_info/{key}_mean" for info in infos for key, sums in info.items() if sums[3])
    for name in score_names(ends, config.best_metric):
        if ends[name] < len(infos) and not OUTCOME.fullmatch(name.removesuffix("_mean")):
            log.warning(
                "%s covers only the %d of %d episodes that ended with it", name, ends[name], len(infos)
            )


def summarize(episodes: Episodes, config: Config, warns: bool = True) -> Row:
    totals, cut, _ = episodes
    if warns:
        _warn_of_oddities(episodes, config)
    row: Row = {"episodes": len(totals)}
    if cut.any():  # and those that did end are the short ones, so their mean would mislead too
        per_step = (totals[:, 1:].sum(0) / totals[:, 0].sum()).tolist()
        row |= {"cut_episodes": int(cut.sum()), "reward_per_step": per_step[0]}
        for index, name in enumerate(config.cost_names):
            if config.item_of("cost_per", index) == "step":
                row[f"{name}_per_step"] = per_step[1 + index]
        return row
    for name, values in zip(("length", "return", *config.cost_names), totals.T, strict=True):
        row |= {f"{name}_{kind}": float(getattr(values, kind)()) for kind in ("mean", "std", "min", "max")}
    if not config.cost_names:
        return row
    over = []
    for index, (name, costs) in enumerate(zip(config.cost_names, totals[:, 2:].T, strict=True)):
        is_per_step = config.item_of("cost_per", index) == "step"
        if is_per_step:
            row[f"{name}_per_step"] = float(costs.sum() / totals[:, 0].sum())
        over.append(costs > config.item_of("cost_limit", index) * (totals[:, 0] if is_per_step else 1))
        row[f"{name}_violation_rate"] = float(over[-1].mean())
    return row | {"violation_rate": float(np.any(over, 0).mean())}


def limited_costs(row: Row, config: Config) -> dict[str, float]:
    """The figures that the limits are on, by their labels."""
    keys = [f"{name}_per_step" if f"{name}_per_step" in row else f"{name}_mean" for name in config.cost_names]
    return {key.removesuffix("_mean"): row.get(key, math.nan) for key in keys}


def meets_limits(row: Row, config: Config) -> bool:
    costs = limited_costs(row, config).values()
    return all(cost <= config.item_of("cost_limit", index) for index, cost in enumerate(costs))


def film(
    policy: Policy,
    factory: EnvFactory,
    path: Path,
    seed: int,
    seconds: float,
    greedy: bool,
    on_step: Callable[[], None] = lambda: None,
) -> None:
    """Raises RenderingError if the env can't be filmed."""
    with closing_env(_visible_env(factory, "rgb_array", seed)) as env:
        video.record(env, _begin(policy, seed, greedy, on_step), path, seed, seconds)


def watch(policy: Policy, factory: EnvFactory, seeds: Sequence[int], greedy: bool) -> None:
    """Plays the episodes in a window. Raises RenderingError if there is no display or no picture."""
    window.require_display()
    with closing_env(factory.single()) as env:
        modes = env.metadata.get("render_modes", ())
    with closing_env(factory.batched(1)) as simulator:
        limit = simulator.max_episode_steps or factory.config.evaluation_step_limit or LONGEST_EPISODE
    mode = "human" if "human" in modes and "rgb_array" not in modes else "rgb_array"
    with closing_env(_visible_env(factory, mode, seeds[0])) as env:
        window.show(env, lambda seed: _begin(policy, seed, greedy), seeds, limit)


def _visible_env(factory: EnvFactory, mode: str, seed: int) -> Env:
    rendering.choose_backend()
    try:
        env = factory.single(mode, seed)
    except InputError as error:
        raise rendering.RenderingError(
            f"the env can't be made with render_mode={mode!r} ({error})"
        ) from error
    rendering.make_cheap(env)
    return env


def _begin(policy: Policy, seed: int, greedy: bool, on_step: Callable[[], None] = lambda: None) -> video.Act:
    def act(obs: Any, info: dict[str, Any]) -> Any:
        on_step()
        return policy.act(obs, policy.with_open_mask(info or {}), greedy=greedy)

    policy.reset(seed)
    return act


@torch.no_grad()
def _play(
    begin: Callable[[np.ndarray], Act],
    interface: Interface,
    factory: EnvFactory,
    seeds: np.ndarray,
    in_turn: bool = False,
    most_steps: int | None = None,
    step_limit: int | None = None,
) -> Episodes:
    """`begin` gets the seeds of the episodes that start together. The envs are new, so nothing carries over."""
    config, count = factory.config, 1 if in_turn else len(seeds)
    with closing_env(factory.batched(count, int(seeds[0]), evaluation=True)) as simulator:
        env = EncodedEnv(simulator, interface, config.constraint_keys, f"{config.env} (in evaluation)")
        without_time_limit = config.evaluation_step_limit or step_limit or LONGEST_EPISODE
        steps = most_steps or simulator.max_episode_steps or without_time_limit
        return joined([_play_once(env, begin(group), group, steps) for group in in_groups(seeds, count)])


def _play_once(env: EncodedEnv, act: Act, seeds: np.ndarray, most_steps: int) -> Episodes:
    count = len(seeds)
    totals = np.zeros((count, 2 + len(env.cost_keys)))
    playing, infos = np.ones(count, bool), EpisodeInfos(count)
    env.reset(env.everyone, seeds)
    for _ in range(most_steps):
        step = env.step(act(env.obs, playing), None if playing.all() else playing)
        totals[:, 0] += step.valid
        totals[:, 1:] += step.signals
        infos.add(step.info, step.valid)
        playing = playing & ~step.ended
        if not playing.any():
            break
    return Episodes(totals, playing, infos.by_episode())
