"""Plays a robot's policy as `dppo eval` does, but all episodes at once, and with a look at the feet."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import dppo
from dppo.envs.encoded import EncodedEnv
from dppo.envs.factory import EnvFactory
from dppo.robots.library import observations
from dppo.training.evaluation.episode_info import EpisodeInfos, info_means


@torch.no_grad()
def _steps(policy: dppo.Policy, simulator: Any) -> Iterator[tuple[Any, np.ndarray]]:
    """Each greedy step's outcome, and the envs that still played it."""
    env, count = EncodedEnv(simulator, policy.interface, (), policy.config.env), simulator.num_envs
    env.reset(env.everyone, 1_000_000 + np.arange(count))
    playing, states = np.ones(count, bool), policy.model.blank_states(count)
    while playing.any():
        outcome = env.step(policy.model.act(env.obs, states, None)[0].numpy(), playing)
        yield outcome, playing
        playing = playing & ~outcome.ended


def play(policy: dppo.Policy, config: dppo.Config, episodes: int = 300) -> dict[str, Any]:
    simulator: Any = EnvFactory(config).batched(episodes, evaluation=True)
    gait, infos, total, seen = simulator.task.rewards.get("gait"), EpisodeInfos(episodes), 0.0, []
    for outcome, playing in _steps(policy, simulator):
        total += float(outcome.signals[playing, 0].sum())
        infos.add(outcome.info, outcome.valid)
        if gait:
            sim, feet = simulator.state(), gait.params["feet"]
            places = sim.position("geom", feet)
            sideways = ((places - sim.base_position[:, None]) * sim.base_rotation[:, None, :, 1]).sum(-1)
            moving = playing & observations.is_moving(sim)
            seen.append(
                (sim.foot_contact(feet), observations.foot_height(sim, feet), places, sideways, moving)
            )
    means = info_means(infos.by_episode())
    result = {key: value for key, value in means["info"].items() if key.endswith("_error") and "/" not in key}
    result |= {
        key: value for key, value in means["final_info"].items() if key in ("fell", "success", "distance")
    }
    result["return"] = total / episodes
    if gait:
        result["mass"] = float(simulator.scene.model.body_subtreemass[simulator.scene.base_id])
        result |= _describe_gait(*map(np.array, zip(*seen, strict=True)), gait.params, simulator.dt)
    return result


def _describe_gait(
    contacts: np.ndarray,
    heights: np.ndarray,
    places: np.ndarray,
    sideways: np.ndarray,
    moving: np.ndarray,
    gait: dict[str, Any],
    dt: float,
) -> dict[str, Any]:
    """The arrays are `[steps, episodes, feet]`, and `moving` marks the steps under a command other than zero."""
    first_pair, cycle = np.array(gait["phases"]) == 0, round(1 / gait["frequency"] / dt)
    on_a_pair = (contacts == first_pair).all(-1) | (contacts == ~first_pair).all(-1)
    whole = len(heights) // cycle * cycle
    lifts = heights[:whole].reshape(-1, cycle, *heights.shape[1:]).max(1)
    lifts = lifts[moving[:whole].reshape(-1, cycle, moving.shape[1]).all(1)]
    speeds = np.linalg.norm(np.diff(places[..., :2], axis=0), axis=-1) / dt
    is_left = sideways[0].mean(0) > 0
    return {
        "on_one_pair": float(on_a_pair[moving].mean()),
        "foot_lift": float(np.median(lifts)),
        "slip": float(np.median(speeds[contacts[1:] & contacts[:-1] & moving[1:, :, None]])),
        "crossed": float((sideways[..., is_left].mean(-1) < sideways[..., ~is_left].mean(-1))[moving].mean()),
        "lift_by_foot": lifts.mean(0).tolist(),
        "contact_by_foot": contacts[moving].mean(0).tolist(),
    }


def stillness(policy: dppo.Policy) -> float:
    """Under a zero command and no pushes, the share of the seconds 2 to 6 in which all feet are down."""
    changes = {"commands.velocity.standing": 1.0, "events.push": False, "episode_seconds": 6}
    config = policy.config.replace(env_kwargs=policy.config.env_kwargs | changes)
    simulator: Any = EnvFactory(config).batched(50, evaluation=True)
    feet = simulator.task.feet
    down = [
        simulator.state().foot_contact(feet).all(-1) & playing for _, playing in _steps(policy, simulator)
    ]
    return float(np.mean(down[round(2 / simulator.dt) :] or [0.0]))
