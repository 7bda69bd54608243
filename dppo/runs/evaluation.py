"""Plays whole episodes with a policy. Each env plays exactly one, so short ones are not favoured."""

import logging
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from dppo.config import Config
from dppo.envs import rendering
from dppo.envs.encoded import EncodedEnv
from dppo.envs.factory import EnvFactory
from dppo.errors import InputError
from dppo.maths.seeds import draw_seeds
from dppo.nets.actor_critic import ActorCritic
from dppo.runs import video
from dppo.runs.metrics import Row
from dppo.runs.policy import Policy
from dppo.spaces.interface import Interface

_MOST_AT_ONCE = 32
log = logging.getLogger(__name__)


def evaluate(
    model: ActorCritic,
    interface: Interface,
    factory: EnvFactory,
    episodes: int,
    rng: np.random.Generator,
    greedy: bool,
) -> Row:
    """Return, length and costs as `NAME_mean`, `_std`, `_min` and `_max`, and the rates of violation."""
    config, seeds = factory.config, draw_seeds(rng, episodes)
    groups = np.split(seeds, range(_MOST_AT_ONCE, episodes, _MOST_AT_ONCE))
    totals = np.concatenate(
        [_play(model, interface, factory, group, None if greedy else rng) for group in groups]
    )
    row: Row = {"episodes": episodes}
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


def film(policy: Policy, factory: EnvFactory, path: Path, seed: int, seconds: float, greedy: bool) -> None:
    """Raises RenderingError if the env can't be filmed."""
    rendering.choose_backend()
    try:
        env = factory.single(render_mode="rgb_array")
    except InputError as error:
        raise rendering.RenderingError(
            f"the env can't be made with render_mode='rgb_array' ({error})"
        ) from error
    with closing(env):
        rendering.make_cheap(env)
        policy.reset(seed)
        video.record(env, lambda obs, info: policy.act(obs, info, greedy=greedy), path, seed, seconds)


def _limits(config: Config) -> list[float]:
    return [config.of_constraint("cost_limit", index) for index in range(len(config.cost_names))]


@torch.no_grad()
def _play(
    model: ActorCritic,
    interface: Interface,
    factory: EnvFactory,
    seeds: np.ndarray,
    rng: np.random.Generator | None,
) -> np.ndarray:
    """`[episodes, 2 + costs]`: length, return and costs. The envs are new, so nothing carries over."""
    config, count, distribution = factory.config, len(seeds), model.distribution
    totals, playing = np.zeros((count, 2 + len(config.cost_names))), np.ones(count, bool)
    with closing(factory.batched(count, int(seeds[0]))) as simulator:
        env = EncodedEnv(simulator, interface, config.constraint_keys, f"{config.env} (in evaluation)")
        env.reset(env.everyone, seeds)
        states = model.blank_states(count)
        for _ in range(simulator.max_episode_steps or config.evaluation_step_limit):
            noise = (
                None
                if rng is None
                else torch.from_numpy(distribution.draw_noise(rng, (count,))).to(model.device)
            )
            actions, _ = model.act(env.obs, states, noise)
            outcome = env.step(
                distribution.to_unit_range(actions).cpu().numpy(), None if playing.all() else playing
            )
            totals[:, 0] += outcome.valid
            totals[:, 1:] += outcome.signals
            playing = playing & ~outcome.ended
            if not playing.any():
                return totals
    log.warning(
        "%d of %d evaluation episodes were cut after %d steps (--evaluation-step-limit)",
        playing.sum(),
        count,
        totals[:, 0].max(),
    )
    return totals
