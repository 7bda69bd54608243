"""Plays the policy in a shard's envs. No collective happens here."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dppo.config import Config
from dppo.nets.actor_critic import ACTOR, ActorCritic
from dppo.nets.plain import PlainNet
from dppo.rollout.infos import InfoLog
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
    act = _actor(rollout, model, model.distribution.draw_noise(shard.rng("actions"), (steps, shard.num_envs)))
    active = np.ones(shard.num_envs, bool) if config.reset_mode == "rollout" else None
    finals, infos = [rollout.final_obs], InfoLog()

    for t in range(steps):
        _record_start(rollout, t)
        actions = act(t)
        began = time.perf_counter()
        outcome = env.step(actions, active)
        ended = outcome.ended if active is None or t < steps - 1 else outcome.valid
        rollout.signals[t], rollout.valid[t] = outcome.signals, outcome.valid
        shard.starts = ended if outcome.valid is env.encoded.everyone else ended | ~outcome.valid
        infos.add(t, outcome.info)
        if np.count_nonzero(ended):
            rollout.terminated[t], rollout.ended[t] = outcome.terminated, ended
            finals.append({name: values[ended] for name, values in env.obs.items()})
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
    _total_episodes(rollout)
    for name, totals in zip(("length", "return", *config.cost_names), rollout.episodes.T, strict=True):
        shard.tally.add(f"episode/{name}", totals)
    infos.tally(shard.tally, rollout.valid, rollout.ended)
    return rollout


def _actor(rollout: Rollout, model: ActorCritic, noise: np.ndarray) -> Callable[[int], np.ndarray]:
    """A function that chooses and records step t's actions, and returns them as the env decodes them."""
    shard = rollout.shard
    if model.is_plain:
        net = PlainNet(model)
        scaled, obs = net.scaled_noise(noise), rollout.obs["vector"][:, :, 0]
        outputs, actions = rollout.outputs.numpy(), rollout.actions.numpy()

        def act_in_numpy(t: int) -> np.ndarray:
            net.act(obs[t], scaled[t], outputs[t], actions[t])
            return actions[t]

        return act_in_numpy
    noises = torch.from_numpy(noise).to(model.device).unbind()

    def act(t: int) -> np.ndarray:
        actions, rollout.outputs[t] = model.act(shard.env.obs, shard.states, noises[t])
        rollout.actions[t] = actions
        return model.distribution.to_unit_range(actions).cpu().numpy()

    return act


def _total_episodes(rollout: Rollout) -> None:
    """Adds the rollout to the shard's running episodes, and takes out those that ended."""
    shard, (steps, width) = rollout.shard, rollout.valid.shape
    # Each env's column gets the past in front, and a blank step behind for an episode that has only begun.
    columns = np.zeros((width, steps + 2, shard.episode.shape[1]))
    columns[:, 0], columns[:, 1:-1, 0] = shard.episode, rollout.valid.T
    columns[:, 1:-1, 1:] = rollout.signals.transpose(1, 0, 2)
    is_last = np.zeros((width, steps + 2), bool)
    is_last[:, 1:-1], is_last[:, -1] = rollout.ended.T, True
    firsts = np.append(0, np.flatnonzero(is_last)[:-1] + 1)
    columns[is_last] = np.add.reduceat(columns.reshape(is_last.size, -1), firsts)
    rollout.episodes, shard.episode = (
        columns[:, 1:-1].transpose(1, 0, 2)[rollout.ended],
        columns[:, -1].copy(),
    )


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
