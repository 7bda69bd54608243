"""Plays the policy in a group's envs. No collective happens here."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dppo.data.rollout import Rollout
from dppo.device.storage import Array
from dppo.envs.batched import CUT_SHORT
from dppo.nets.actor_critic import ActorCritic
from dppo.rollout.actor import TorchActor, actor_for
from dppo.rollout.group import ShardGroup
from dppo.rollout.logs import InfoLog, log_episodes, log_infos
from dppo.rollout.staggering import Staggering
from dppo.spaces.observations import Obs


class Collector:
    """Steps a group's envs through one rollout, and writes down what happens."""

    def __init__(self, group: ShardGroup, model: ActorCritic) -> None:
        config, policy, shards = group.config, model.distribution, group.shards
        self.group, self.storage, self.steps, self.t = group, model.storage, config.rollout_steps, 0
        obs, costs = group.env.obs, len(config.constraint_keys)
        self.rollout = Rollout.blank(self.steps, obs, policy.size, policy.outputs, costs, self.storage)
        self.rollout.starts[0] = np.concatenate([shard.episodes.starts for shard in shards])
        self.active = np.ones(group.env.num_envs, bool) if config.reset_mode == "rollout" else None
        self.infos = InfoLog()
        self.was_cut = np.zeros_like(self.rollout.ended)
        """`[T, B]`: the endings that staggering made."""
        self._begin()
        noise = [
            policy.draw_noise(self.storage.generator(shard.rng("actions")), (self.steps, shard.num_envs))
            for shard in shards
        ]
        self.actor = actor_for(model, self.rollout, noise, [shard.episodes.recurrent for shard in shards])

    @property
    def is_done(self) -> bool:
        return self.t == self.steps or (self.active is not None and not self.active.any())

    def step(self, actions: Array = None) -> None:
        actions = self.actor.act(self.t) if actions is None else actions
        starts = self._step_envs(actions)
        self.t += 1
        self._record_observation(self.t, self.env.obs, starts)
        if self.is_done:
            self.actor.finish()

    def step_briefly(self) -> None:
        """While other work may be waiting."""
        self.step()

    def finish(self) -> list[Rollout]:
        """Makes the steps that are left, and returns each shard's rollout."""
        while not self.is_done:
            self.step()
        group, rollout = self.group, self.rollout
        self._end()
        if self.active is not None:
            group.start()
            self._record_observation(self.steps, group.env.obs, True)
            rollout.clear_invalid_steps()  # how many there are depends on the other shards
        for shard, columns in zip(group.shards, group.columns, strict=True):
            shard.episodes.starts = rollout.starts[-1, columns].copy()
        infos = self.infos.tables(*rollout.valid.shape)
        finished = rollout.ended & ~self.was_cut & (infos.pop(CUT_SHORT, 0) != 1)
        log_episodes(group, rollout, finished)
        log_infos(group, rollout, infos, finished)
        return rollout.split(group.columns)

    def _begin(self) -> None:
        self.env: Any = self.group.env
        self.episode_seeds = self.group.env.episode_seeds(self.steps)
        self.finals, self.staggering = [self.rollout.final_obs], Staggering.of(self.group)
        if (use := self.group.interface.goals) and use.size_of_facts:
            self.rollout.goal_facts = np.zeros((*self.rollout.valid.shape, use.size_of_facts))
        self._record_observation(0, self.env.obs, self.rollout.starts[0])

    def _step_envs(self, actions: Array) -> Array:
        """Returns which envs' next step is the first of an episode."""
        t, rollout, env, active, actions = self.t, self.rollout, self.env, self.active, np.asarray(actions)
        began = time.perf_counter()
        step = env.step(actions, active)
        ended = step.ended if active is None or t < self.steps - 1 else step.valid
        if self.staggering:
            self.was_cut[t] = self.staggering.cuts(step)
            ended = ended | self.was_cut[t]
        rollout.signals[t], rollout.valid[t] = step.signals, step.valid
        self.infos.add(t, step.info)
        if rollout.goal_facts is not None:
            rollout.goal_facts[t] = self.group.goals.facts_of_step(env.encoded.raw, step.info, step.valid)
        if np.count_nonzero(ended):
            rollout.terminated[t], rollout.ended[t] = step.terminated, ended
            self.finals.append({name: values[ended] for name, values in env.obs.items()})
            if active is None:
                env.reset(ended, self.episode_seeds.draw(ended)[t])
            else:
                self.active = active & ~ended
        rollout.env_seconds += time.perf_counter() - began
        return ended | ~step.valid  # an env that made no step is being reset

    def _end(self) -> None:
        if self.staggering:
            self.staggering.finish()
        finals = {name: np.concatenate([final[name] for final in self.finals]) for name in self.env.obs}
        self.rollout.final_obs = {name: self.storage.put(values) for name, values in finals.items()}

    def _record_observation(self, t: int, obs: Obs, starts: Array) -> None:
        for name, values in obs.items():
            self.rollout.obs[name][t] = values
        self.rollout.starts[t] = starts


class Interleaved:
    """Collectors that step in the gaps of other work. They log only in `finish`, so the gaps change nothing."""

    def __init__(
        self, collectors: Iterator[Collector], stream: Callable[[], AbstractContextManager[object]]
    ) -> None:
        """`stream` gives the context in which they use a GPU."""
        self.stream = stream
        self.upcoming, self.begun, self.seconds = collectors, list[Collector](), 0.0
        self.errors = np.geterr()

    def advance(self) -> bool:
        """Makes one step, and returns False if none was left."""
        began = time.perf_counter()
        with self.stream(), np.errstate(**self.errors):  # the env's own, and not those of the update
            if not self.begun or self.begun[-1].is_done:
                if (following := next(self.upcoming, None)) is None:
                    return False
                self.begun.append(following)
            self.begun[-1].step_briefly()
        self.seconds += time.perf_counter() - began
        return True

    def finish(self) -> list[Rollout]:
        began = time.perf_counter()
        with self.stream(), np.errstate(**self.errors):
            rollouts = [
                rollout for collector in chain(self.begun, self.upcoming) for rollout in collector.finish()
            ]
        self.seconds += time.perf_counter() - began
        return rollouts


@torch.no_grad()
def step_jointly(
    by_body: Sequence[Sequence[Collector]], policy_outputs: Callable[[Sequence[Obs]], Sequence[Tensor]]
) -> None:
    """Steps all bodies in lock-step, for a policy without memory that sees one shard of each."""
    while not all(collector.is_done for of_body in by_body for collector in of_body):
        obs = [
            [
                {name: values[columns] for name, values in c.env.obs.items()}
                for c in of_body
                for columns in c.group.columns
            ]
            for of_body in by_body
        ]
        by_shard = [policy_outputs(of_bodies) for of_bodies in zip(*obs, strict=True)]
        for of_body, outputs in zip(by_body, map(iter, zip(*by_shard, strict=True)), strict=True):
            for collector in of_body:
                of_group = [next(outputs) for _ in collector.group.shards]
                if not collector.is_done:
                    assert isinstance(collector.actor, TorchActor)
                    collector.step(collector.actor.act(collector.t, of_group))
