"""One shard's rollout on the device, with the advantages and targets that an on-policy method learns from."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dppo.data.rollout import Rollout
from dppo.device.storage import Array
from dppo.maths.shares import share
from dppo.nets.actor_critic import ACTOR, ActorCritic, Sequences
from dppo.nets.encoders import Inputs
from dppo.parallel.watchdog import beat

_SAMPLES_IN_ONE_PASS = 4096
Values = dict[str, tuple[np.ndarray, np.ndarray]]
"""Each critic's values in scaled units: of `obs` `[T + 1, B]`, and at time limits `[T, B]`."""


class Selection(NamedTuple):
    """A minibatch's places in a buffer. The last two are empty without memory."""

    samples: Array
    """`[N]`"""
    chunks: Array
    """`[L, n]`, with padding."""
    unpadded: Array
    """`[N]`: the samples' places in the flattened chunks."""


class RolloutBuffer:
    """Tensors are flat over `[T * B]`, time first. The advantage estimator fills in the fields below."""

    raw_advantages: np.ndarray
    """`[T * B, objectives]`"""
    advantages: Tensor
    """The same, standardized and times their weights."""
    returns: dict[str, Tensor]
    """Each critic's targets, in the units of its outputs."""
    old_values: dict[str, Tensor]
    extras: dict[str, Tensor]
    """Whatever else an algorithm's estimator computes for each sample."""

    def __init__(
        self, rollout: Rollout, model: ActorCritic, states: Mapping[str, Tensor], rng: np.random.Generator
    ) -> None:
        """`states` holds each recurrent critic's state before the first step."""
        self.rollout, self.model, self.rng = rollout, model, rng
        self.steps, self.width = rollout.valid.shape
        self.inputs = model.prepare({name: _flat(values) for name, values in rollout.obs.items()})
        self.actions = model.upload(_flat(rollout.actions))
        if rollout.log_probs is not None:
            self.old_log_probs = model.upload(rollout.log_probs.ravel())
        self.first_states = dict(states)
        self.states: dict[str, Tensor] = {}
        """Each recurrent tower's state before each step."""
        if rollout.actor_states is not None:
            self.states[ACTOR] = model.upload(_flat(rollout.actor_states))
            self.first_states[ACTOR] = self.states[ACTOR][: self.width]
        self.minibatch_indices: list[np.ndarray] = []
        self._selections: dict[int, Selection] = {}
        self.importance: np.ndarray | None = None
        """`[T * B, 1]`: each sample's weight in the policy's loss, if an older policy acted."""

    @cached_property
    def starts(self) -> Tensor:
        """`[T + 1, B]`"""
        return self.model.upload(self.rollout.starts)

    @torch.no_grad()
    def values(self) -> Values:
        truncated, result = self.rollout.truncated, {}
        features = self.features([critic.tower_name for critic in self.model.critics.values()])
        for name, critic in self.model.critics.items():
            outputs = map(critic, features[critic.tower_name])
            values, finals = (self.model.storage.of(critic.in_scaled_units(output)) for output in outputs)
            at_limits = np.zeros(truncated.shape, like=values)
            at_limits[truncated] = finals
            result[name] = values.reshape(self.steps + 1, self.width), at_limits
        return result

    @torch.no_grad()
    def current_log_probs(self) -> np.ndarray:
        """`[T * B]`: of the actions, under the policy as it is now. A recurrent actor's states become that one's."""
        features, after = self.run_tower(ACTOR)
        if after is not None:
            self.keep_states(ACTOR, after)
        outputs = self.model.policy_outputs(features, self.inputs)[: len(self.actions)]
        return self.model.storage.of(self.model.distribution.log_prob(outputs, self.actions))

    def features(self, towers: Iterable[str]) -> dict[str, list[Tensor]]:
        """Each tower's features of `obs` `[(T + 1) * B, size]`, and of the final observations at time limits.

        A recurrent tower sees a final observation with its state from before the reset.
        """
        model, truncated, result = self.model, self.rollout.truncated, {}
        for name in dict.fromkeys(towers):
            features, after = self.run_tower(name)
            result[name] = [features, features[:0]]
            if truncated.any():
                states = (
                    {}
                    if after is None
                    else {name: after.flatten(0, 1)[model.upload(np.flatnonzero(truncated))]}
                )
                result[name][1] = model.towers[name](Sequences(self.inputs_at_limits(), states))[0]
            if after is not None and name != ACTOR:
                self.keep_states(name, after)
        return result

    def inputs_at_limits(self) -> Inputs:
        """The final observations of the episodes that a time limit ended."""
        at_limit = self.rollout.truncated[self.rollout.ended]
        return self.model.prepare({name: obs[at_limit] for name, obs in self.rollout.final_obs.items()})

    def keep_states(self, tower: str, after: Tensor) -> None:
        """From its states after each step, `[T + 1, B, state_size]`."""
        self.states[tower] = torch.cat([self.first_states[tower][None], after[:-1]]).flatten(0, 1)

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

    def critic_states(self, t: int) -> dict[str, Tensor]:
        """Each recurrent critic's state before step t, which may be T."""
        rows = slice(t * self.width, (t + 1) * self.width)
        return {name: self.states[name][rows].clone() for name in self.model.critic_memories}

    def shuffle(self, minibatches: int, chunk_steps: int, shard_index: int, rng: np.random.Generator) -> None:
        """Puts each valid sample in one of `minibatch_indices`: `[n]`, or with memory n chunks `[L, n]`.

        An index that pads a chunk, or whose step is not valid, is stored as ~index.
        """
        valid = self.rollout.valid.ravel()
        if self.states:
            length = min(chunk_steps, self.steps)
            times = np.arange(0, self.steps, length) + np.arange(length)[:, None]
            indices = np.minimum(times, self.steps - 1)[..., None] * self.width + np.arange(self.width)
            usable = valid[indices] & (times < self.steps)[..., None]
            units = np.where(usable, indices, ~indices).reshape(length, -1)[:, usable.any(0).ravel()]
            units = units[:, rng.permutation(units.shape[1])]
        else:
            rng.shuffle(units := valid.nonzero()[0])
        shares = (share(units.shape[-1], minibatches, part) for part in range(minibatches))
        parts, longer = [units[..., own.start : own.stop] for own in shares], units.shape[-1] % minibatches
        # The first parts are the larger ones. Each shard rotates them differently, so that minibatches come out even.
        split = minibatches - shard_index * longer % minibatches
        self.minibatch_indices = parts[split:] + parts[:split]
        self._selections = {}

    def selection(self, indices: np.ndarray) -> Selection:
        """The first call after a shuffle takes those of all minibatches to the device, in one transfer."""
        if not self._selections:
            arrays = iter(
                self.model.storage.put_all([a for own in self.minibatch_indices for a in _select(own)])
            )
            self._selections = {id(own): Selection(*islice(arrays, 3)) for own in self.minibatch_indices}
        return self._selections.get(id(indices)) or _select(indices)


def _select(indices: np.ndarray) -> Selection:
    if indices.ndim == 1:
        return Selection(indices, indices[:0], indices[:0])
    is_sample = indices >= 0
    return Selection(indices[is_sample], np.where(is_sample, indices, ~indices), np.flatnonzero(is_sample))


def _flat(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, *values.shape[2:])
