"""Plays the policy in a shard's envs. No collective happens here."""

import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dppo.config import Config
from dppo.envs.batched import Info
from dppo.envs.encoded import numeric_info
from dppo.nets.actor_critic import ACTOR, ActorCritic
from dppo.rollout.shard import Shard
from dppo.spaces.observations import Obs


@dataclass
class Rollout:
    """T steps of a shard's B envs. Steps that are not `valid` are no transitions, and hold zeros."""

    shard: Shard
    obs: Obs
    """`[T + 1, B, ...]`: what each step saw, and what the next rollout will see first."""
    starts: np.ndarray
    """`[T + 1, B]`"""
    actions: Tensor
    """`[T, B, size]`"""
    outputs: Tensor
    """`[T, B, outputs]`, of the policy that acted."""
    actor_states: Tensor | None
    """`[T, B, state_size]`, before each step."""
    signals: np.ndarray
    """`[T, B, 1 + costs]`, raw."""
    terminated: np.ndarray
    ended: np.ndarray
    valid: np.ndarray
    final_obs: Obs
    """`[endings, ...]`, in the order of `np.nonzero(ended)`."""
    episodes: np.ndarray
    """`[endings, 2 + costs]`: length, return and costs of those episodes."""
    env_seconds: float = 0.0


@torch.no_grad()
def collect(shard: Shard, model: ActorCritic, config: Config) -> Rollout:
    env, steps = shard.env, config.rollout_steps
    rollout = _blank_rollout(shard, model, steps)
    noise = torch.from_numpy(model.distribution.draw_noise(shard.action_rng, (steps, shard.num_envs)))
    active = np.ones(shard.num_envs, bool) if config.reset_mode == "rollout" else None
    finals, episodes = [rollout.final_obs], [rollout.episodes]
    infos = InfoLog()

    for t, step_noise in enumerate(noise.to(model.device).unbind()):
        _record_start(rollout, t)
        actions, rollout.outputs[t] = model.act(env.obs, shard.states, step_noise)
        rollout.actions[t] = actions
        rows = model.distribution.to_unit_range(actions).cpu().numpy()

        began = time.perf_counter()
        outcome = env.step(rows, active)
        ended = outcome.ended if active is None or t < steps - 1 else outcome.valid
        rollout.signals[t], rollout.terminated[t] = outcome.signals, outcome.terminated
        rollout.ended[t], rollout.valid[t] = ended, outcome.valid
        shard.episode[:, 0] += outcome.valid
        shard.episode[:, 1:] += outcome.signals
        shard.starts = ended | ~outcome.valid
        infos.add(t, outcome.info)
        if ended.any():
            finals.append({name: values[ended] for name, values in env.obs.items()})
            episodes.append(shard.episode[ended])
            shard.episode[ended] = 0
            if active is None:
                env.reset(ended)
            else:
                active = active & ~ended
        rollout.env_seconds += time.perf_counter() - began
        if active is not None and not active.any():
            break

    if active is not None:
        shard.start()
        shard.starts = np.ones(shard.num_envs, bool)
    _record_start(rollout, steps)
    rollout.final_obs = {name: np.concatenate([final[name] for final in finals]) for name in env.obs}
    rollout.episodes = np.concatenate(episodes)
    for name, totals in zip(("length", "return", *config.cost_names), rollout.episodes.T, strict=True):
        shard.tally.add(f"episode/{name}", totals)
    infos.tally(rollout)
    return rollout


class InfoLog:
    """The numbers in a rollout's infos: over all steps, and at the ends of episodes."""

    def __init__(self) -> None:
        self.entries: dict[str, list[tuple[int, np.ndarray, np.ndarray | None]]] = {}

    def add(self, t: int, info: Info) -> None:
        for key, values in numeric_info(info).items():
            present = info.get("_" + key)
            self.entries.setdefault(key, []).append(
                (t, values.copy(), None if present is None else present.copy())
            )

    def tally(self, rollout: Rollout) -> None:
        for key, entries in self.entries.items():
            steps = [t for t, _, _ in entries]
            values = np.array([row for _, row, _ in entries], np.float64)
            known = rollout.valid[steps] & np.isfinite(values)
            for row, (_, _, present) in enumerate(entries):
                if present is not None:
                    known[row] &= present
            rollout.shard.tally.add(f"info/{key}", values[known])
            rollout.shard.tally.add(f"final_info/{key}", values[known & rollout.ended[steps]])


def _record_start(rollout: Rollout, t: int) -> None:
    shard = rollout.shard
    for name, values in shard.env.obs.items():
        rollout.obs[name][t] = values
    rollout.starts[t] = shard.starts
    if rollout.actor_states is not None and t < len(rollout.actor_states):
        keep = torch.from_numpy(~shard.starts).to(rollout.actor_states.device)
        rollout.actor_states[t] = shard.states[ACTOR] = shard.states[ACTOR] * keep.unsqueeze(1)


def _blank_rollout(shard: Shard, model: ActorCritic, steps: int) -> Rollout:
    shape, obs, state = (steps, shard.num_envs), shard.env.obs, shard.states.get(ACTOR)
    return Rollout(
        shard=shard,
        obs={name: np.zeros((steps + 1, *values.shape), values.dtype) for name, values in obs.items()},
        starts=np.ones((steps + 1, shard.num_envs), bool),
        actions=torch.zeros(*shape, model.distribution.size, device=model.device),
        outputs=torch.zeros(*shape, model.distribution.outputs, device=model.device),
        actor_states=None if state is None else state.new_zeros(steps, *state.shape),
        signals=np.zeros((*shape, shard.episode.shape[1] - 1)),
        terminated=np.zeros(shape, bool),
        ended=np.zeros(shape, bool),
        valid=np.zeros(shape, bool),
        final_obs={name: values[:0] for name, values in obs.items()},
        episodes=shard.episode[:0],
    )
