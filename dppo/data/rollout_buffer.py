"""One shard's rollout on the device, with the advantages and targets that an on-policy method learns from."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dppo.data.rollout import Rollout
from dppo.device.storage import HOST, Array
from dppo.nets.actor_critic import ACTOR, ActorCritic, Sequences
from dppo.nets.encoders import Inputs
from dppo.parallel.watchdog import beat
from dppo.spaces.observations import Obs

_SAMPLES_IN_ONE_PASS = 4096
_NONE = np.zeros(0, np.int64)
Values = dict[str, tuple[np.ndarray, np.ndarray]]
"""Each critic's values in scaled units: of `obs` `[T + 1, B]`, and at time limits `[T, B]`."""


class Selection(NamedTuple):
    """A minibatch's places in a buffer. `chunks` and `unpadded` are empty without memory."""

    samples: Array
    """`[N]`. They may be filled up with repeats, which don't count."""
    chunks: Array
    """`[L, n]`, with padding."""
    unpadded: Array
    """`[N]`: the samples' places in the flattened chunks."""
    size: int
    """The number of samples that count."""


class RolloutBuffer:
    """Tensors are flat over `[T * B]`, time first. The advantage estimator fills in the fields below."""

    raw_advantages: np.ndarray
    """`[T * B, objectives]`"""
    advantages: Tensor
    """The same, standardized and times their weights."""
    returns: dict[str, Tensor]
    """Each critic's targets, in the units of its outputs."""
    old_values: dict[str, Tensor]
    old_policy: Tensor
    """Only after `keep_policy`."""
    extras: dict[str, Tensor]
    """Whatever else an algorithm's estimator computes for each sample."""

    def __init__(self, rollout: Rollout, model: ActorCritic, states: Mapping[str, Tensor]) -> None:
        """`states` holds each recurrent critic's state before the first step."""
        self.rollout, self.model = rollout, model
        self.steps, self.width = rollout.valid.shape
        self.obs = {name: model.tensor(_flat(values)).contiguous() for name, values in rollout.obs.items()}
        """Raw fields `[(T + 1) * B, ...]`."""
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
        self.selections: list[Selection] = []
        self.importance: np.ndarray | None = None
        """`[T * B, 1]`: each sample's weight in the policy's loss, if an older policy acted."""

    @cached_property
    def inputs(self) -> Inputs:
        """`obs`, standardized."""
        return self.model.standardized(self.obs)

    @cached_property
    def next_obs(self) -> Inputs:
        """Raw fields `[T * B, ...]`."""
        rollout = self.rollout
        return {name: self.model.tensor(_flat(rollout.next_obs(name))) for name in rollout.final_obs}

    @cached_property
    def starts(self) -> Tensor:
        """`[T + 1, B]`"""
        return self.model.upload(self.rollout.starts)

    @torch.no_grad()
    def values(self) -> Values:
        if self.model.compiled:
            return self._compiled_values()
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
        if self.model.compiled:
            actions = np.concatenate([self.rollout.actions, self.rollout.actions[:1]])
            log_probs, states = self.model.compiled.log_probs(*self._sequences(), self._as_sequences(actions))
            self._keep_compiled_states(states, ACTOR)
            return self._by_time(log_probs)[:-1].ravel()
        return self.model.storage.of(self.model.distribution.log_prob(self._current_outputs(), self.actions))

    @torch.no_grad()
    def keep_policy(self, has_acted: bool) -> None:
        """Notes the policy as it is now at each sample. If it `has_acted`, the rollout holds its outputs."""
        outputs = self.model.upload(_flat(self.rollout.outputs)) if has_acted else self._current_outputs()
        self.old_policy = self.model.distribution.described(outputs)

    def _current_outputs(self) -> Tensor:
        features, after = self.run_tower(ACTOR)
        if after is not None:
            self.keep_states(ACTOR, after)
        return self.model.policy_outputs(features, self.inputs)[: len(self.actions)]

    def features(self, towers: Iterable[str]) -> dict[str, list[Tensor]]:
        """Each tower's features of `obs` `[(T + 1) * B, size]`, and of the final observations at time limits.

        A recurrent tower sees a final observation with its state from before the reset.
        """
        model, truncated, result = self.model, self.rollout.truncated, {}
        for name in dict.fromkeys(towers):
            features, after = self.run_tower(name)
            result[name] = [features, features[:0]]
            if truncated.any():
                states = {}
                if after is not None:
                    states[name] = after.flatten(0, 1)[model.upload(np.flatnonzero(truncated))]
                finals = Sequences(model.prepare(self._obs_at_limits()), states)
                result[name][1] = model.towers[name](finals)[0]
            if after is not None and name != ACTOR:
                self.keep_states(name, after)
        return result

    def keep_states(self, tower: str, after: Tensor) -> None:
        """From its states after each step, `[T + 1, B, state_size]`."""
        self.states[tower] = torch.cat([self.first_states[tower][None], after[:-1]]).flatten(0, 1)

    def run_tower(self, name: str) -> tuple[Tensor, Tensor | None]:
        """Features `[(T + 1) * B, size]` and states `[T + 1, B, state_size]`, in passes of bounded size."""
        tower, states = self.model.towers[name], dict(self.first_states)
        stride = max(1, _SAMPLES_IN_ONE_PASS // self.width)
        features, history = [], []
        for t in range(0, self.steps + 1, stride):
            rows = slice(t * self.width, (t + stride) * self.width)
            inputs = {key: values[rows] for key, values in self.inputs.items()}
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
        size, longer = divmod(units.shape[-1], minibatches)
        ends = [part * size + min(part, longer) for part in range(minibatches + 1)]
        parts = [units[..., first:last] for first, last in pairwise(ends)]
        # The first parts are the larger ones. Each shard rotates them differently, so that minibatches come out even.
        split = minibatches - shard_index * longer % minibatches
        self.minibatch_indices = parts[split:] + parts[:split]
        # A loss is compiled for each size of minibatch that it meets, so sizes that vary are rounded up.
        storage, varies = self.model.storage, not valid.all()
        self.selections = [select(part, fills=varies and storage is HOST) for part in self.minibatch_indices]
        if storage is not HOST:  # in one transfer
            on_host = [array for selection in self.selections for array in selection[:3]]
            arrays = iter(storage.put_all(on_host))
            self.selections = [Selection(*islice(arrays, 3), old.size) for old in self.selections]  # type: ignore[call-arg]

    def _obs_at_limits(self) -> Obs:
        """The final observations of the episodes that a time limit ended."""
        at_limit = self.rollout.truncated[self.rollout.ended]
        return {name: obs[at_limit] for name, obs in self.rollout.final_obs.items()}

    def _compiled_values(self) -> Values:
        compiled, truncated, result = self.model.compiled, self.rollout.truncated, {}
        if not self.model.critics:
            return {}
        outputs, states = compiled.values(*self._sequences())
        self._keep_compiled_states(states, *self.model.critic_memories)
        if has_limits := truncated.any():
            final = {name: values[:, None] for name, values in self._obs_at_limits().items()}
            before = {name: self._by_time(values)[:-1][truncated] for name, values in states.items()}
            finals = compiled.values(final, np.zeros((truncated.sum(), 1), bool), before)[0]
        for name, critic in self.model.critics.items():
            mean, std, at_limits = critic.mean.item(), critic.std.item(), np.zeros(truncated.shape)
            if has_limits:
                at_limits[truncated] = finals[name][:, 0].astype(float) * std + mean
            result[name] = self._by_time(outputs[name]).astype(float) * std + mean, at_limits
        return result

    def _sequences(self) -> tuple[Obs, np.ndarray, dict[str, np.ndarray]]:
        obs = {name: self._as_sequences(values) for name, values in self.rollout.obs.items()}
        first = self.first_states
        states = {name: first[name].numpy() for name in self.model.towers if name in first}
        return obs, self._as_sequences(self.rollout.starts), states

    def _as_sequences(self, values: np.ndarray) -> np.ndarray:
        """`[T + 1, B, ...]` -> `[n, L, ...]`. Without memory each step is a sequence, and with it each env's steps."""
        if ACTOR not in self.first_states:
            return _flat(values)[:, None]
        return np.resize(values, (rounded_up(len(values)), *values.shape[1:])).swapaxes(0, 1)

    def _by_time(self, values: np.ndarray) -> np.ndarray:
        """The way back."""
        if ACTOR not in self.first_states:
            return values.reshape(-1, self.width)
        return values.swapaxes(0, 1)[: self.steps + 1]

    def _keep_compiled_states(self, states: Mapping[str, np.ndarray], *towers: str) -> None:
        for name in states.keys() & towers:
            self.keep_states(name, torch.from_numpy(self._by_time(states[name])))


def select(indices: np.ndarray, fills: bool = False) -> Selection:
    """From one of `minibatch_indices`. `fills` rounds the numbers of samples and of chunks up."""
    samples, chunks, unpadded = indices, _NONE, _NONE
    if indices.ndim == 2:
        spare = ~indices[:, : rounded_up(indices.shape[1]) - indices.shape[1] if fills else 0].clip(0)
        padded = np.hstack([indices, spare])
        samples, unpadded = padded[padded >= 0], np.flatnonzero(padded >= 0)
        chunks = np.maximum(padded, ~padded)
    size = len(samples)
    if fills:
        repeats = rounded_up(size) - size
        samples, unpadded = (np.concatenate([rows, rows[:repeats]]) for rows in (samples, unpadded))
    return Selection(samples, chunks, unpadded, size)


def rounded_up(count: int) -> int:
    """To one of eight sizes in each octave."""
    unit = 1 << max(0, count.bit_length() - 4)
    return -(-count // unit) * unit


def _flat(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, *values.shape[2:])
