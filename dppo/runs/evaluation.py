"""Plays whole episodes with a policy. Each env plays exactly one, so short ones are not favoured."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from dppo.config import Config
from dppo.envs import rendering
from dppo.envs.encoded import EncodedEnv
from dppo.envs.factory import Env, EnvFactory
from dppo.envs.probe import random_actions
from dppo.errors import InputError
from dppo.maths.seeds import draw_seeds
from dppo.nets.actor_critic import ActorCritic
from dppo.runs import video, window
from dppo.runs.episode_info import EpisodeInfo, EpisodeInfos
from dppo.runs.metrics import Row
from dppo.runs.policy import Policy, action_generator
from dppo.spaces.interface import Interface
from dppo.spaces.observations import Obs

MOST_AT_ONCE = 32
log = logging.getLogger(__name__)


class Episodes(NamedTuple):
    totals: np.ndarray
    """`[episodes, 2 + costs]`: length, return and costs."""
    cut: np.ndarray
    """`[episodes]`: whether the step limit ended it."""
    infos: list[EpisodeInfo]


def evaluate(
    model: ActorCritic,
    interface: Interface,
    factory: EnvFactory,
    episodes: int,
    rng: np.random.Generator,
    greedy: bool,
    on_step: Callable[[], None] = lambda: None,
) -> Row:
    """Return, length and costs as `NAME_mean`, `_std`, `_min` and `_max`, and the rates of violation."""
    groups = in_groups(draw_seeds(rng, episodes), MOST_AT_ONCE)
    noise = None if greedy else rng
    played = [_play_together(model, interface, factory, seeds, noise, on_step) for seeds in groups]
    return summarize(joined(played), factory.config)


def try_envs(interface: Interface, factory: EnvFactory, episodes: int) -> None:
    """Makes, resets, steps and closes as many envs as `evaluate` would."""
    rng = np.random.default_rng(0)
    seeds = draw_seeds(rng, min(episodes, MOST_AT_ONCE))
    _play(lambda obs, _: random_actions(interface, obs, rng), interface, factory, seeds, most_steps=1)


def play_replayably(policy: Policy, factory: EnvFactory, seeds: np.ndarray, greedy: bool) -> Episodes:
    """Each episode as `policy.reset(seed)` and `policy.act` would play it, whatever is played beside it.

    Rounding depends on a batch's shape, so the envs step together but the policy takes one at a time.
    """
    model, rngs = policy.model, [None if greedy else action_generator(seed) for seed in seeds.tolist()]
    states = [model.blank_states(1) for _ in seeds]
    actions = np.zeros((len(seeds), policy.interface.actions.size), np.float32)

    def act(obs: Obs, playing: np.ndarray) -> np.ndarray:
        for row in np.flatnonzero(playing).tolist():
            own = {name: values[row : row + 1] for name, values in obs.items()}
            actions[row] = _act(model, own, states[row], rngs[row], 1)[0]
        return actions

    return _play(act, policy.interface, factory, seeds)


def in_groups(seeds: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(seeds, range(size, len(seeds), size))


def joined(groups: Sequence[Episodes]) -> Episodes:
    totals, cut, infos = zip(*groups, strict=True)
    return Episodes(np.concatenate(totals), np.concatenate(cut), [info for own in infos for info in own])


def summarize(episodes: Episodes, config: Config) -> Row:
    totals, cut, _ = episodes
    if cut.any():
        log.warning(
            "%d of %d evaluation episodes were cut after %d steps (--evaluation-step-limit)",
            *(cut.sum(), len(cut), totals[:, 0].max()),
        )
    row: Row = {"episodes": len(totals)}
    for name, values in zip(("length", "return", *config.cost_names), totals.T, strict=True):
        row |= {f"{name}_{kind}": float(getattr(values, kind)()) for kind in ("mean", "std", "min", "max")}
    if config.cost_names:
        over = totals[:, 2:] > _limits(config)
        row["violation_rate"] = float(over.any(1).mean())
        row |= {
            f"{name}_violation_rate": float(rate)
            for name, rate in zip(config.cost_names, over.mean(0), strict=True)
        }
    return row


def meets_limits(row: Row, config: Config) -> bool:
    return all(
        row[f"{name}_mean"] <= limit for name, limit in zip(config.cost_names, _limits(config), strict=True)
    )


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
    with closing(_visible_env(factory, "rgb_array", seed)) as env:
        video.record(env, _begin(policy, seed, greedy, on_step), path, seed, seconds)


def watch(policy: Policy, factory: EnvFactory, seeds: Sequence[int], greedy: bool) -> None:
    """Plays the episodes in a window. Raises RenderingError if there is no display or no picture."""
    window.require_display()
    with closing(factory.single()) as env:
        modes = env.metadata.get("render_modes", ())
    with closing(factory.batched(1)) as simulator:
        limit = simulator.max_episode_steps or factory.config.evaluation_step_limit
    mode = "human" if "human" in modes and "rgb_array" not in modes else "rgb_array"
    with closing(_visible_env(factory, mode, seeds[0])) as env:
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
        return policy.act(obs, info, greedy=greedy)

    policy.reset(seed)
    return act


def _limits(config: Config) -> list[float]:
    return [config.item_of("cost_limit", index) for index in range(len(config.cost_names))]


def _play_together(
    model: ActorCritic,
    interface: Interface,
    factory: EnvFactory,
    seeds: np.ndarray,
    rng: np.random.Generator | None,
    on_step: Callable[[], None],
) -> Episodes:
    states = model.blank_states(len(seeds))

    def act(obs: Obs, _playing: np.ndarray) -> np.ndarray:
        on_step()
        return _act(model, obs, states, rng, len(seeds))

    return _play(act, interface, factory, seeds)


def _act(
    model: ActorCritic, obs: Obs, states: dict[str, torch.Tensor], rng: np.random.Generator | None, count: int
) -> np.ndarray:
    distribution = model.distribution
    noise = None if rng is None else torch.from_numpy(distribution.draw_noise(rng, (count,))).to(model.device)
    return distribution.to_unit_range(model.act(obs, states, noise)[0]).cpu().numpy()


@torch.no_grad()
def _play(
    act: Callable[[Obs, np.ndarray], np.ndarray],
    interface: Interface,
    factory: EnvFactory,
    seeds: np.ndarray,
    most_steps: int | None = None,
) -> Episodes:
    """`act` gets the observations and which envs still play. The envs are new, so nothing carries over."""
    config, count = factory.config, len(seeds)
    totals, playing = np.zeros((count, 2 + len(config.cost_names))), np.ones(count, bool)
    infos = EpisodeInfos(count)
    with closing(factory.batched(count, int(seeds[0]), evaluation=True)) as simulator:
        env = EncodedEnv(simulator, interface, config.constraint_keys, f"{config.env} (in evaluation)")
        env.reset(env.everyone, seeds)
        for _ in range(most_steps or simulator.max_episode_steps or config.evaluation_step_limit):
            outcome = env.step(act(env.obs, playing), None if playing.all() else playing)
            totals[:, 0] += outcome.valid
            totals[:, 1:] += outcome.signals
            infos.add(outcome.info, outcome.valid)
            playing = playing & ~outcome.ended
            if not playing.any():
                break
    return Episodes(totals, playing, infos.by_episode())
