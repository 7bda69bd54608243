"""What an on-policy loss sees."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dppo.data.rollout_buffer import RolloutBuffer
from dppo.nets.actor_critic import ACTOR, Sequences
from dppo.nets.distributions import ActionDistribution
from dppo.nets.encoders import Inputs


class Minibatch:
    """N samples of one shard. The networks run when their results are first asked for.

    Those results are kept, so they get a graph even if that first use is under `torch.no_grad()`.
    """

    def __init__(self, buffer: RolloutBuffer, indices: np.ndarray) -> None:
        self.buffer, self.model = buffer, buffer.model
        self.rng = buffer.rng
        """The only source of randomness that doesn't depend on the ranks."""
        upload, selection = self.model.upload, buffer.selection(indices)
        self.indices = upload(selection.samples)
        self._unpadded = None if len(self.indices) == indices.size else upload(selection.unpadded)
        if indices.ndim == 1:
            self.sequences = Sequences({name: self.of(values) for name, values in buffer.inputs.items()})
        else:
            padded = upload(selection.chunks)
            self.sequences = Sequences(
                {name: values.index_select(0, padded.flatten()) for name, values in buffer.inputs.items()},
                {name: states[padded[0]] for name, states in buffer.states.items()},
                buffer.starts.flatten()[padded],
            )
        self._actor_features: Tensor | None = None

    def __len__(self) -> int:
        return len(self.indices)

    def of(self, flat: Tensor) -> Tensor:
        """A tensor of the buffer `[T * B, ...]` -> `[N, ...]`"""
        return flat.index_select(0, self.indices)

    @cached_property
    def obs(self) -> Inputs:
        """Fields `[N, frames, ...]`, with vectors standardized."""
        return {name: self._without_padding(values) for name, values in self.sequences.inputs.items()}

    @cached_property
    def actions(self) -> Tensor:
        """`[N, size]`"""
        return self.of(self.buffer.actions)

    @cached_property
    def advantages(self) -> Tensor:
        """`[N, objectives]`, standardized and times their signed weights. The task's come first."""
        return self.of(self.buffer.advantages)

    @cached_property
    def returns(self) -> dict[str, Tensor]:
        """Each critic's targets `[N]`, in the units of its outputs."""
        return {name: self.of(values) for name, values in self.buffer.returns.items()}

    @cached_property
    def old_values(self) -> dict[str, Tensor]:
        return {name: self.of(values) for name, values in self.buffer.old_values.items()}

    @cached_property
    @torch.enable_grad()
    def outputs(self) -> Tensor:
        """`[N, outputs]`: the policy's means or logits."""
        self._actor_features = features = self.model.towers[ACTOR](self.sequences)[0]
        return self._without_padding(self.model.policy_outputs(features, self.sequences.inputs))

    @cached_property
    @torch.enable_grad()
    def distribution(self) -> ActionDistribution:
        return self.model.distribution.given(self.outputs, self.actions)

    @cached_property
    @torch.enable_grad()
    def log_probs(self) -> Tensor:
        """`[N]`: of the actions, under the policy as it is now."""
        return self.distribution.log_prob(self.actions)

    @cached_property
    @torch.enable_grad()
    def log_ratio(self) -> Tensor:
        """`[N]`: those less the log-probabilities that were stored when acting."""
        return self.log_probs - self.of(self.buffer.old_log_probs)

    @cached_property
    @torch.enable_grad()
    def values(self) -> dict[str, Tensor]:
        """Each critic's output `[N]`."""
        outputs = self.model.critic_outputs(self.sequences, self._actor_features)
        return {name: self._without_padding(values) for name, values in outputs.items()}

    def _without_padding(self, rows: Tensor) -> Tensor:
        return rows if self._unpadded is None else rows.index_select(0, self._unpadded)
