"""An algorithm with its own buffer: advantage-weighted regression (Peng et al. 2019) on replayed transitions.

dppo train CartPole-v1 --algo examples/replay_awr.py:ReplayAwr --steps 200k --ranks 2
"""

from collections.abc import Iterator

import numpy as np
import torch

import dppo


class Transitions(dppo.Buffer):
    """A shard's latest transitions, as arrays `[N, ...]`."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.arrays: dict[str, np.ndarray] = {}

    def add(self, rollout, signals: np.ndarray) -> None:
        new = {"actions": rollout.actions, "rewards": signals[..., 0], "goes_on": ~rollout.terminated}
        for field, values in rollout.obs.items():
            new |= {f"obs/{field}": values[:-1], f"next/{field}": rollout.next_obs(field)}
        for name, values in new.items():
            values = values[rollout.valid]
            self.arrays[name] = np.concatenate([self.arrays.get(name, values[:0]), values])[-self.capacity :]

    def sample(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        rows = rng.integers(len(self.arrays["rewards"]), size=count)
        return {name: values[rows] for name, values in self.arrays.items()}

    def parts(self) -> Iterator[dict[str, np.ndarray]]:
        yield self.arrays

    def load_part(self, part: dict[str, np.ndarray]) -> None:
        self.arrays = part


class ReplayAwr(dppo.OffPolicy):
    capacity_per_env = 2000
    batch_per_env = 16
    temperature = 0.1

    def make_buffer(self, body, shard) -> Transitions:
        return Transitions(self.capacity_per_env * shard.num_envs)

    def update(self) -> None:
        for _ in range(self.config.epochs * self.config.minibatches):
            self.gradient_step(self.loss)

    def loss(self, body, shard) -> dict:
        model, fields = body.model, body.interface.observations.fields
        batch = shard.buffer.sample(self.batch_per_env * shard.num_envs, shard.rng("replay"))
        policy, values = model(model.prepare({field: batch[f"obs/{field}"] for field in fields}))
        with torch.no_grad():
            _, next_values = model(model.prepare({field: batch[f"next/{field}"] for field in fields}))
        rewards = model.upload(batch["rewards"] / body.streams[0].unit)  # in the scaler's present units
        targets = rewards + self.config.gamma * model.upload(batch["goes_on"]) * next_values["reward"]
        advantages = targets - values["reward"]
        weights = (advantages.detach() / self.temperature).exp().clamp(max=20)
        return {
            "policy/loss": (1.0, -weights * policy.log_prob(model.upload(batch["actions"]))),
            "reward/value_loss": (self.config.value_coef, 0.5 * advantages.square()),
        }
