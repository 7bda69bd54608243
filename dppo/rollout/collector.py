"""Plays the policy in a shard's envs. No collective happens here."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dppo.config import Config
from dppo.maths.episodes import ages, episode_totals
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
    log_probs: Tensor | None = None
    """`[T, B]`, of the actions under the policy that took them."""
    env_seconds: float = 0.0


@torch.no_grad()
def collect(shard: Shard, model: ActorCritic, config: Config) -> Rollout:
    recorder = _Recorder(shard, model, config)
    act = _actor(recorder.rollout, model, recorder.noise)
    for t in range(config.rollout_steps):
        recorder.begin_step(t)
        recorder.step(t, act(t))
        if recorder.is_over:
            break
    rollout = recorder.finish()
    if not config.is_value_based:
        flat = model.distribution.log_prob(rollout.outputs.flatten(0, 1), rollout.actions.flatten(0, 1))
        rollout.log_probs = flat.view(rollout.valid.shape)
    return rollout


@torch.no_grad()
def collect_jointly(
    shards: Sequence[Shard],
    models: Sequence[ActorCritic],
    configs: Sequence[Config],
    policy_outputs: Callable[[Sequence[Obs]], Sequence[Tensor]],
) -> list[Rollout]:
    """One shard of each body in lock-step, for a policy without memory that sees them all."""
    recorders = list(map(_Recorder, shards, models, configs))
    for t in range(configs[0].rollout_steps):
        by_body = policy_outputs([shard.env.obs for shard in shards])
        for recorder, model, outputs in zip(recorders, models, by_body, strict=True):
            if not recorder.is_over:
                recorder.begin_step(t)
                actions = model.choose(outputs, {}, torch.from_numpy(recorder.noise[t]).to(model.device))
                recorder.rollout.outputs[t], recorder.rollout.actions[t] = outputs, actions
                recorder.step(t, model.distribution.to_unit_range(actions).cpu().numpy())
    return [recorder.finish() for recorder in recorders]


class _Recorder:
    """Steps a shard's envs through one rollout, and writes down what happens."""

    def __init__(self, shard: Shard, model: ActorCritic, config: Config) -> None:
        self.shard, self.config, self.steps = shard, config, config.rollout_steps
        self.rollout = _blank_rollout(shard, model, self.steps)
        self.noise = model.distribution.draw_noise(shard.rng("actions"), (self.steps, shard.num_envs))
        self.active = np.ones(shard.num_envs, bool) if config.reset_mode == "rollout" else None
        self.finals, self.infos = [self.rollout.final_obs], InfoLog()
        self.acting_states = [name for name in shard.states if name not in model.critic_memories]

    @property
    def is_over(self) -> bool:
        return self.active is not None and not self.active.any()

    def begin_step(self, t: int) -> None:
        _record_start(self.rollout, t, self.acting_states)

    def step(self, t: int, actions: np.ndarray) -> None:
        began, rollout, env, active = time.perf_counter(), self.rollout, self.shard.env, self.active
        outcome = env.step(actions, active)
        ended = outcome.ended if active is None or t < self.steps - 1 else outcome.valid
        rollout.signals[t], rollout.valid[t] = outcome.signals, outcome.valid
        self.shard.starts = ended if outcome.valid is env.encoded.everyone else ended | ~outcome.valid
        self.infos.add(t, outcome.info)
        if np.count_nonzero(ended):
            rollout.terminated[t], rollout.ended[t] = outcome.terminated, ended
            self.finals.append({name: values[ended] for name, values in env.obs.items()})
            if active is None:
                env.reset(ended)
            else:
                self.active = active & ~ended
        rollout.env_seconds += time.perf_counter() - began

    def finish(self) -> Rollout:
        shard, rollout = self.shard, self.rollout
        if self.active is not None:
            shard.start()
            shard.starts = np.ones(shard.num_envs, bool)
        _record_start(rollout, self.steps, ())
        rollout.final_obs = {
            name: np.concatenate([own[name] for own in self.finals]) for name in shard.env.obs
        }
        steps_and_signals = np.concatenate([rollout.valid[..., None], rollout.signals], -1)
        discounts = self.config.gamma ** ages(rollout.valid, rollout.ended, shard.episode[:, 0])
        per_step = np.concatenate([steps_and_signals, (rollout.signals[..., 0] * discounts)[..., None]], -1)
        totals, shard.episode = episode_totals(per_step, rollout.ended, shard.episode)
        rollout.episodes = totals[:, :-1]
        names = ("length", "return", *self.config.cost_names, "discounted_return")
        for name, column in zip(names, totals.T, strict=True):
            shard.tally.add(f"episode/{name}", column)
        self.infos.tally(shard.tally, rollout.valid, rollout.ended)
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


def _record_start(rollout: Rollout, t: int, states_to_reset: Sequence[str]) -> None:
    shard = rollout.shard
    for name, values in shard.env.obs.items():
        rollout.obs[name][t] = values
    rollout.starts[t] = shard.starts
    for name in states_to_reset:
        state = shard.states[name]
        shard.states[name] = state * torch.from_numpy(~shard.starts).to(state.device).unsqueeze(1)
        if name == ACTOR and rollout.actor_states is not None:
            rollout.actor_states[t] = shard.states[name]


def _blank_rollout(shard: Shard, model: ActorCritic, steps: int) -> Rollout:
    shape, obs, state = (steps, shard.num_envs), shard.env.obs, shard.states.get(ACTOR)
    return Rollout(
        shard=shard,
        obs={name: np.zeros((steps + 1, *values.shape), values.dtype) for name, values in obs.items()},
        starts=np.ones((steps + 1, shard.num_envs), bool),
        actions=torch.zeros(*shape, model.distribution.size, device=model.device),
        outputs=torch.zeros(*shape, model.distribution.outputs, device=model.device),
        actor_states=None if state is None else state.new_zeros(steps, *state.shape),
        signals=np.zeros((*shape, shard.episode.shape[1] - 2)),
        terminated=np.zeros(shape, bool),
        ended=np.zeros(shape, bool),
        valid=np.zeros(shape, bool),
        final_obs={name: values[:0] for name, values in obs.items()},
        episodes=shard.episode[:0, :-1],
    )
