"""What an on-policy loss sees."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from torch import Tensor

from dppo.algorithms.batch import Batch, kept
from dppo.algorithms.body import Body
from dppo.data.rollout_buffer import RolloutBuffer, Selection
from dppo.errors import InputError
from dppo.nets.actor_critic import Sequences
from dppo.nets.distributions import ActionDistribution
from dppo.nets.encoders import Inputs
from dppo.optim.losses import Loss, Terms
from dppo.rollout.shard import Shard
from dppo.streams.constraint import Constraint
from dppo.streams.objective import objective_weights


class Minibatch(Batch):
    """N samples of one shard. The networks run when their results are first asked for."""

    def __init__(
        self,
        body: Body,
        shards: Sequence[Shard],
        buffers: Sequence[RolloutBuffer],
        selections: Sequence[Selection],
    ) -> None:
        super().__init__(body, shards, len(selections[0].samples))
        self._buffers, self._selections = buffers, selections
        self._rows = self._row_picker([selection.samples for selection in selections])
        self._actor_features: Tensor | None = None
        self._unpadded = None
        if not len(selections[0].chunks):
            self.sequences = Sequences(self.model.standardized(self._by_name(self._rows, "obs")))
            return
        rows = self._row_picker([selection.chunks.ravel() for selection in selections])
        states = self._by_name(self._row_picker([selection.chunks[0] for selection in selections]), "states")
        starts = rows([buffer.starts.view(-1) for buffer in buffers]).view(selections[0].chunks.shape)
        self.sequences = Sequences(self.model.standardized(self._by_name(rows, "obs")), states, starts)
        if selections[0].size != selections[0].chunks.size:
            self._unpadded = self._stacked([selection.unpadded for selection in selections])

    @kept
    def obs(self) -> Inputs:
        """Fields `[N, frames, ...]`, with vectors standardized."""
        return {name: self._without_padding(values) for name, values in self.sequences.inputs.items()}

    @kept
    def next_obs(self) -> Inputs:
        """What followed, which is the final observation where an episode ended."""
        return self.model.standardized(self._by_name(self._rows, "next_obs"))

    @kept
    def actions(self) -> Tensor:
        """`[N, size]`"""
        return self._rows([buffer.actions for buffer in self._buffers])

    @kept
    def advantages(self) -> Tensor:
        """`[N, objectives]`, standardized and times their signed weights. The task's come first."""
        return self._rows([buffer.advantages for buffer in self._buffers])

    @kept
    def weights(self) -> dict[str, float]:
        """Those weights by the streams' names, in the order of the columns."""
        return objective_weights(self.body.streams)

    @kept
    def excesses(self) -> dict[str, float]:
        """For each constraint, how far its cost is above its target: from -1 to 2, and without units."""
        return {stream.name: stream.excess for stream in self.body.streams if isinstance(stream, Constraint)}

    @kept
    def returns(self) -> dict[str, Tensor]:
        """Each critic's targets `[N]`, in the units of its outputs."""
        return self._by_name(self._rows, "returns")

    @kept
    def old_values(self) -> dict[str, Tensor]:
        return self._by_name(self._rows, "old_values")

    @kept
    def extras(self) -> dict[str, Tensor]:
        """Whatever else the algorithm has put in its buffers."""
        return self._by_name(self._rows, "extras")

    @kept
    def outputs(self) -> Tensor:
        """`[N, outputs]`: the policy's means or logits."""
        outputs, self._actor_features = self.model.actor_pass(self.sequences)
        return self._without_padding(outputs)

    @kept
    def distribution(self) -> ActionDistribution:
        return self.model.distribution.given(self.outputs, self.actions)

    @kept
    def log_probs(self) -> Tensor:
        """`[N]`: of the actions, under the policy as it is now."""
        return self.distribution.log_prob(self.actions)

    @kept
    def log_ratio(self) -> Tensor:
        """`[N]`: those less the log-probabilities that were stored when acting."""
        return self.log_probs - self._rows([buffer.old_log_probs for buffer in self._buffers])

    @kept
    def kl_to_old_policy(self) -> Tensor:
        """`[N]`: at each observation, KL(the policy now || the policy before this iteration's update)."""
        if not hasattr(self._buffers[0], "old_policy"):
            raise InputError(
                "batch.kl_to_old_policy needs `keeps_old_policy = True` in the algorithm's class"
            )
        return self.distribution.kl(self._rows([buffer.old_policy for buffer in self._buffers]))

    @kept
    def values(self) -> dict[str, Tensor]:
        """Each critic's output `[N]`."""
        outputs = self.model.critic_outputs(self.sequences, self._actor_features)
        return {name: self._without_padding(values) for name, values in outputs.items()}

    def loss_of(self, terms: Terms) -> Loss:
        sizes = [selection.size for selection in self._selections]
        if sizes[0] != len(self):
            counts = self._stacked([np.arange(len(self)) < size for size in sizes])
            terms = {name: (weight, values.where(counts, 0)) for name, (weight, values) in terms.items()}
        return Loss(terms, sizes)

    def _by_name(self, rows: Callable[[Sequence[Tensor]], Tensor], field: str) -> dict[str, Tensor]:
        tables: list[Mapping[str, Tensor]] = [getattr(buffer, field) for buffer in self._buffers]
        return {name: rows([by_name[name] for by_name in tables]) for name in tables[0]}

    def _without_padding(self, rows: Tensor) -> Tensor:
        return rows if self._unpadded is None else rows.index_select(0, self._unpadded)


def size_of(body: Body, selection: Selection) -> tuple[object, ...] | None:
    """What the shards that share a call of the loss have in common."""
    samples, chunks, _, size = selection
    return (body, len(samples), chunks.shape, size == len(samples), size == chunks.size) if size else None
