"""Collects from a tensor env on the model's device. The host queues a whole rollout, and reads only at its end."""

import time
from typing import Any

import numpy as np

from dppo.device.array import DeviceArray
from dppo.device.storage import Array, download_all
from dppo.envs.adapters.tensors import DeviceEncodedEnv, TensorAdapter
from dppo.envs.encoded import numeric_info
from dppo.envs.workers.batch import WorkerEnvs
from dppo.nets.actor_critic import ActorCritic
from dppo.rollout.collector import Collector
from dppo.rollout.group import ShardGroup
from dppo.rollout.paced_collector import PacedCollector

_OF_THE_ENV = ("signals", "valid", "terminated", "ended")


def is_beside_model(group: ShardGroup, model: ActorCritic) -> bool:
    env = group.env.simulator
    return isinstance(env, TensorAdapter) and env.env_device == model.storage.tensor_device


def collector_for(group: ShardGroup, model: ActorCritic, in_lock_step: bool = False) -> Collector:
    if isinstance(group.env.simulator, WorkerEnvs) and not in_lock_step:
        return PacedCollector(group, model)
    return (TensorCollector if is_beside_model(group, model) else Collector)(group, model)


class TensorCollector(Collector):
    @property
    def is_done(self) -> bool:
        return self.t == self.steps

    def _begin(self) -> None:
        host, storage = self.group.env, self.group.env.simulator.with_constants
        self.env = DeviceEncodedEnv(host.encoded, storage)
        self.env.env.reset_options = host.reset_options
        self.seeds = host.episode_seeds(self.steps).draw(
            host.encoded.everyone
        )  # the host won't know which end
        self.device_seeds = storage.put(self.seeds)
        self.rollout.starts = self.storage.put(self.rollout.starts)
        self.active = None if self.active is None else self.env.everyone.copy()
        self.reset_every = 1 if host.journals else host.simulator.inner.reset_every
        self.playing = None if self.reset_every == 1 else self.env.everyone.copy()
        """The envs that don't wait for the next reset."""
        self.records: list[dict[Any, Any]] = []
        """For each step: what the host needs of it, and its observations before any reset."""
        self._record_observation(0, self.env.obs, self.rollout.starts[0])

    def _step_envs(self, actions: Array) -> Array:
        env, active, began = self.env, self.active, time.perf_counter()
        step = env.step(env.storage.put(actions), self.playing if active is None else active)
        if active is not None and self.t == self.steps - 1:
            step.ended = step.valid
        info = numeric_info(step.info)
        info |= {f"_{key}": step.info[f"_{key}"] for key in info if f"_{key}" in step.info}
        record = {name: getattr(step, name) for name in _OF_THE_ENV} | {"obs": env.obs, "actions": actions}
        on_device = [key for key, values in info.items() if isinstance(values, DeviceArray)]
        stacked = np.stack([info[key] for key in on_device]) if on_device else ()  # one copy for all
        info = {key: values.copy() for key, values in info.items() if key not in on_device}
        self.records.append(record | {"info": info | dict(zip(on_device, stacked, strict=True))})
        if active is not None:
            self.active = active & ~step.ended
        elif self.playing is None:
            env.reset(step.ended, self.device_seeds[self.t])
        elif (self.steps - 1 - self.t) % self.reset_every:
            self.playing = self.playing & ~step.ended
        else:
            env.reset(step.ended | ~self.playing, self.device_seeds[self.t])
            self.playing = np.ones_like(self.playing)
        self.rollout.env_seconds += time.perf_counter() - began
        return step.ended | ~step.valid

    def _end(self) -> None:
        rollout, host, began = self.rollout, self.group.env, time.perf_counter()
        columns = [np.stack([record[name] for record in self.records]) for name in _OF_THE_ENV]
        infos = [values for record in self.records for values in record["info"].values()]
        read = iter(download_all([*columns, rollout.starts, *infos]))
        for name in _OF_THE_ENV:
            getattr(rollout, name)[...] = next(read)
        rollout.starts = next(read)
        for t, record in enumerate(self.records):
            self.infos.add(t, {key: next(read) for key in record["info"]})
        rollout.env_seconds += time.perf_counter() - began  # the host has now waited for the envs

        for name in self.env.obs:
            seen = self.storage.put(np.stack([record["obs"][name] for record in self.records]))
            rollout.final_obs[name] = seen[rollout.ended]
        host.encoded.obs = {name: np.asarray(values) for name, values in self.env.obs.items()}
        host.simulator.inner.check_faults()
        self._check()
        if host.journals:
            actions = np.asarray(np.stack([record["actions"] for record in self.records]))
            host.note_rollout(actions, rollout, None if self.active is not None else self.seeds)

    def _check(self) -> None:
        """Raises what the steps would have raised on the host."""
        rollout, encoded = self.rollout, self.group.env.encoded
        layout, numbers = encoded.interface.observations, (rollout.obs, rollout.final_obs)
        sound = [layout.are_sound(name, obs[name]).all() for obs in numbers for name in layout.fields]
        sound.append(np.isfinite(rollout.actions).all())
        if np.stack(sound).all() and np.isfinite(rollout.signals).all():
            return
        for t, record in enumerate(self.records):
            encoded.check_actions(np.asarray(record["actions"]))
            after_reset = {name: values[t + 1] for name, values in rollout.obs.items()}
            for call, obs in (("step", record["obs"]), ("reset", after_reset)):
                newest = {name: np.asarray(obs[name])[:, -1] for name in layout.fields}
                encoded.checked(newest, encoded.everyone, call)
            encoded.check_signals(rollout.signals[t])
