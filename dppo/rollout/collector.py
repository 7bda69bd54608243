"""Plays the policy in a shard's envs. No collective happens here."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from dppo.data.rollout import Rollout
from dppo.maths.episodes import ages, episode_totals
from dppo.nets.actor_critic import ACTOR, ActorCritic
from dppo.rollout.infos import InfoLog
from dppo.rollout.shard import Shard
from dppo.spaces.observations import Obs

FastActor = Callable[[ActorCritic, Rollout, np.ndarray], Callable[[int], np.ndarray]]
"""From a rollout and its noise, a function that chooses and records the actions of step t, and returns them."""


@torch.no_grad()
def collect(shard: Shard, fast_actor: FastActor | None = None) -> Rollout:
    recorder = _Recorder(shard)
    act = fast_actor(shard.model, recorder.rollout, recorder.noise) if fast_actor else recorder.act
    for t in range(recorder.steps):
        recorder.begin_step(t)
        recorder.step(t, act(t))
        if recorder.is_over:
            break
    return recorder.finish()


@torch.no_grad()
def collect_jointly(
    shards: Sequence[Shard], policy_outputs: Callable[[Sequence[Obs]], Sequence[Tensor]]
) -> list[Rollout]:
    """One shard of each body in lock-step, for a policy without memory that sees them all."""
    recorders = list(map(_Recorder, shards))
    for t in range(recorders[0].steps):
        by_body = policy_outputs([shard.env.obs for shard in shards])
        for recorder, outputs in zip(recorders, by_body, strict=True):
            if not recorder.is_over:
                recorder.begin_step(t)
                recorder.step(t, recorder.act(t, outputs))
    return [recorder.finish() for recorder in recorders]


class _Recorder:
    """Steps a shard's envs through one rollout, and writes down what happens."""

    def __init__(self, shard: Shard) -> None:
        config, model, policy = shard.config, shard.model, shard.model.distribution
        self.shard, self.model, self.episodes, self.steps = shard, model, shard.episodes, config.rollout_steps
        costs = len(config.constraint_keys)
        self.rollout = Rollout.blank(self.steps, shard.env.obs, policy.size, policy.outputs, costs)
        self.noise = policy.draw_noise(shard.rng("actions"), (self.steps, shard.num_envs))
        self.active = np.ones(shard.num_envs, bool) if config.reset_mode == "rollout" else None
        self.finals, self.infos = [self.rollout.final_obs], InfoLog()
        self.acting_states = [name for name in self.episodes.recurrent if name not in model.critic_memories]
        self.on_device: dict[str, list[Tensor]] = {}
        """By the rollout's field, each step's values. They leave the device together, at the end."""

    @property
    def is_over(self) -> bool:
        return self.active is not None and not self.active.any()

    def begin_step(self, t: int) -> None:
        self._record_observation(t)
        states = self.episodes.recurrent
        for name in self.acting_states:
            states[name] = states[name] * self.model.upload(~self.episodes.starts[:, None])
            if name == ACTOR:
                self.on_device.setdefault("actor_states", []).append(states[name])

    def act(self, t: int, outputs: Tensor | None = None) -> np.ndarray:
        """Returns the actions as the env decodes them. The policy's `outputs` may be known already."""
        model, states = self.model, self.episodes.recurrent
        noise = torch.from_numpy(self.noise[t]).to(model.device)
        if outputs is None:
            actions, outputs = model.act(self.shard.env.obs, states, noise)
        else:
            actions = model.choose(outputs, states, noise)
        self.on_device.setdefault("outputs", []).append(outputs)
        self.on_device.setdefault("actions", []).append(actions)
        return model.distribution.to_unit_range(actions).cpu().numpy()

    def step(self, t: int, actions: np.ndarray) -> None:
        began, rollout, env, active = time.perf_counter(), self.rollout, self.shard.env, self.active
        step = env.step(actions, active)
        ended = step.ended if active is None or t < self.steps - 1 else step.valid
        rollout.signals[t], rollout.valid[t] = step.signals, step.valid
        self.episodes.starts = ended | ~step.valid  # an env that made no step is being reset
        self.infos.add(t, step.info)
        if np.count_nonzero(ended):
            rollout.terminated[t], rollout.ended[t] = step.terminated, ended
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
            self.episodes.starts = np.ones(shard.num_envs, bool)
        self._record_observation(self.steps)
        rollout.final_obs = {key: np.concatenate([own[key] for own in self.finals]) for key in shard.env.obs}
        for name, tensors in self.on_device.items():
            values = np.zeros((self.steps, *tensors[0].shape), np.float32)
            values[: len(tensors)] = torch.stack(tensors).cpu().numpy()
            setattr(rollout, name, values)
        rollout.log_probs = self.model.log_probs(rollout.outputs, rollout.actions)
        self._log_episodes()
        return rollout

    def _record_observation(self, t: int) -> None:
        for name, values in self.shard.env.obs.items():
            self.rollout.obs[name][t] = values
        self.rollout.starts[t] = self.episodes.starts

    def _log_episodes(self) -> None:
        rollout, config, metrics = self.rollout, self.shard.config, self.shard.metrics
        discounts = config.gamma ** ages(rollout.valid, rollout.ended, self.episodes.totals[:, 0])
        discounted = rollout.signals[..., 0] * discounts
        per_step = np.concatenate([rollout.valid[..., None], rollout.signals, discounted[..., None]], -1)
        totals, self.episodes.totals = episode_totals(per_step, rollout.ended, self.episodes.totals)
        rollout.episodes = totals[:, :-1]
        names = "length", "return", *config.cost_names, "discounted_return"
        for name, column in zip(names, totals.T, strict=True):
            metrics.add(f"episode/{name}", column)
        self.infos.log(metrics, rollout.valid, rollout.ended)
