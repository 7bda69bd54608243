"""A rollout as tensors for learning: its values, and its minibatches."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dppo.nets.actor_critic import ACTOR, ActorCritic, Sequences
from dppo.nets.encoders import Inputs
from dppo.parallel.watchdog import beat
from dppo.rollout.collector import Rollout

_SAMPLES_IN_ONE_PASS = 4096


@dataclass
class Minibatch:
    sequences: Sequences
    keep: Tensor | None
    """The network's rows that are valid samples; None if all are."""
    samples: Tensor
    """Those samples' places in the flat `[T * B]` rollout."""

    def __len__(self) -> int:
        return len(self.samples)

    def of(self, flat: Tensor) -> Tensor:
        """`[T * B, ...]` -> this minibatch's samples."""
        return flat.index_select(0, self.samples)

    def kept(self, rows: Tensor) -> Tensor:
        return rows if self.keep is None else rows.index_select(0, self.keep)


class Batch:
    def __init__(self, rollout: Rollout, model: ActorCritic) -> None:
        self.rollout, self.shard, self.model = rollout, rollout.shard, model
        self.steps, self.width = rollout.valid.shape
        flat = {name: values.reshape(-1, *values.shape[2:]) for name, values in rollout.obs.items()}
        self.inputs = model.prepare(flat)
        self.starts = self.tensor(rollout.starts)
        self.actions = rollout.actions.flatten(0, 1)
        self.first_states = dict(self.shard.states)
        self.states: dict[str, Tensor] = {}
        """Each recurrent tower's state before each step, `[T * B, state_size]`."""
        if rollout.actor_states is not None:
            self.first_states[ACTOR] = rollout.actor_states[0]
            self.states[ACTOR] = rollout.actor_states.flatten(0, 1)

    def tensor(self, values: np.ndarray) -> Tensor:
        return self.model.upload(values)

    @torch.no_grad()
    def values(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each critic's values in scaled units: of `obs` `[T + 1, B]`, and at time limits `[T, B]`."""
        timed_out, result = self.rollout.ended & ~self.rollout.terminated, {}
        features = self.features([critic.tower_name for critic in self.model.critics.values()])
        for name, critic in self.model.critics.items():
            values, finals = (
                critic.in_scaled_units(critic(own)).cpu().numpy() for own in features[critic.tower_name]
            )
            at_limits = np.zeros(timed_out.shape)
            at_limits[timed_out] = finals
            result[name] = values.reshape(self.steps + 1, self.width), at_limits
        return result

    def features(self, towers: Iterable[str]) -> dict[str, list[Tensor]]:
        """Each tower's features of `obs` `[(T + 1) * B, size]`, and of the final observations at time limits.

        Those are seen with the memory from before the reset. Recurrent critics move their shard's
        memory on to the rollout's end.
        """
        rollout, model, result = self.rollout, self.model, {}
        timed_out = rollout.ended & ~rollout.terminated
        for name in dict.fromkeys(towers):
            features, after = self.run_tower(name)
            result[name] = [features, features[:0]]
            if timed_out.any():
                finals = {key: obs[timed_out[rollout.ended]] for key, obs in rollout.final_obs.items()}
                states = {} if after is None else {name: after[:-1][self.tensor(timed_out)]}
                result[name][1] = model.towers[name](Sequences(model.prepare(finals), states))[0]
            if after is not None and name != ACTOR:
                self.states[name] = torch.cat([self.first_states[name][None], after[:-2]]).flatten(0, 1)
                self.shard.states[name] = after[-2].clone()
        return result

    def run_tower(self, name: str) -> tuple[Tensor, Tensor | None]:
        """Features `[(T + 1) * B, size]` and states `[T + 1, B, state_size]`, in passes of bounded size."""
        tower, states = self.model.towers[name], dict(self.first_states)
        stride = max(1, _SAMPLES_IN_ONE_PASS // self.width)
        features, history = [], []
        for t in range(0, self.steps + 1, stride):
            inputs = {
                key: values[t * self.width : (t + stride) * self.width] for key, values in self.inputs.items()
            }
            part, after = tower(Sequences(inputs, states, self.starts[t : t + stride]))
            features.append(part)
            if after is not None:
                history.append(after)
                states[name] = after[-1]
            beat()
        return torch.cat(features), torch.cat(history) if history else None

    def deal(self, count: int, chunk_steps: int) -> list[np.ndarray]:
        """Shuffles every valid sample into `count` parts: places `[n]`, or with memory chunks `[L, n]`.

        Places that pad a chunk or are not valid are given as ~place.
        """
        valid = self.rollout.valid.ravel()
        if self.states:
            length = min(chunk_steps, self.steps)
            times = np.arange(0, self.steps, length) + np.arange(length)[:, None]
            places = np.minimum(times, self.steps - 1)[..., None] * self.width + np.arange(self.width)
            usable = valid[places] & (times < self.steps)[..., None]
            units = np.where(usable, places, ~places).reshape(length, -1)[:, usable.any(0).ravel()]
        else:
            units = np.flatnonzero(valid)
        parts = np.array_split(
            units[..., self.shard.rng("minibatches").permutation(units.shape[-1])], count, axis=-1
        )
        # The first parts are the larger ones; shards take turns so that minibatches come out even.
        turn = self.shard.index * (units.shape[-1] % count) % count
        return parts[count - turn :] + parts[: count - turn]

    def minibatch(self, part: np.ndarray) -> Minibatch:
        if part.ndim == 1:
            samples = self.tensor(part)
            return Minibatch(Sequences(self._inputs_at(samples)), None, samples)
        places = self.tensor(np.where(part < 0, ~part, part))
        states = {name: states[places[0]] for name, states in self.states.items()}
        sequences = Sequences(self._inputs_at(places.flatten()), states, self.starts.flatten()[places])
        keep = None if (part >= 0).all() else self.tensor(np.flatnonzero(part >= 0))
        return Minibatch(sequences, keep, self.tensor(part[part >= 0]))

    def _inputs_at(self, places: Tensor) -> Inputs:
        return {name: values.index_select(0, places) for name, values in self.inputs.items()}
