"""The targets and the gradient of `QLearning.loss`, for all of a body's shards in one pass."""

import ctypes
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch

from dppo.algorithms.q_learning import QLearning
from dppo.algorithms.replay_batches import ReplayBatch
from dppo.kernels.acting import weighted_sum
from dppo.kernels.library import address, library
from dppo.kernels.network import CompiledTower, Network, offsets_of
from dppo.nets.actor_critic import ACTOR
from dppo.optim.losses import LossSummary
from dppo.spaces.interface import MASK


class QKernel:
    def __init__(
        self, algorithm: QLearning, next_action: Literal["target's best", "online's best", "taken"]
    ) -> None:
        self.algorithm, self.next_action = algorithm, next_action
        offsets = offsets_of(algorithm.learner.parameters)
        self.online = [Network(model, offsets).towers[ACTOR] for model in algorithm.online.models]
        self.target = [Network(model).towers[ACTOR] for model in algorithm.target.models]
        self.weights = [model.weights.numpy() for model in algorithm.models]
        self.units = [
            [critic.unit.numpy() for critic in model.critics.values()] for model in algorithm.models
        ]
        self.names = [
            f"{name}/{kind}" for name in algorithm.models[0].critics for kind in ("value_loss", "q")
        ]
        self.target_versions: list[object] = [None] * len(self.target)

    def __call__(self, batches: Sequence[ReplayBatch], rows: np.ndarray) -> list[LossSummary]:
        """One batch for each body, whose shards' rows follow each other."""
        rows[...] = 0
        by_body = rows.reshape(len(batches), -1, rows.shape[1])
        return [summary for pair in zip(batches, by_body, strict=True) for summary in self._gradients(*pair)]

    def next_values(self, batch: ReplayBatch) -> np.ndarray:
        """`[critics, N]`, as `QLearning.next_values`."""
        target, online = self.target[batch.body], self.online[batch.body]
        if self.target_versions[batch.body] is not self.algorithm.target_version:
            self.target_versions[batch.body] = self.algorithm.target_version
            target.layers.refresh()
        online.layers.refresh()
        inputs, rows = online.encode(batch.next_obs.inputs), np.arange(len(batch))
        values = self._values(target if self.algorithm.config.target_every else online, inputs)
        if self.next_action != "taken":
            choosing = self._values(online, inputs) if self.next_action == "online's best" else values
            return values[rows, :, self._scores(choosing, batch).argmax(1)].T
        result = values[rows, :, batch.next_actions]
        if (truncated := np.flatnonzero(batch.truncated)).size:
            policy, scores = self.algorithm.models[batch.body].distribution, self._scores(values, batch)
            for row in truncated.tolist():  # one at a time, since torch rounds by the shape of a batch
                result[row] = (values[row] * policy.probs(torch.tensor(scores[row : row + 1])).numpy()).sum(
                    -1
                )
        return result.T

    def _gradients(self, batch: ReplayBatch, rows: np.ndarray) -> list[LossSummary]:
        online, (mean, std) = self.online[batch.body], self.algorithm.output_scales[batch.body]
        returns = batch.returns + batch.discounts * (self.next_values(batch) * std + mean)
        targets, inputs = ((returns - mean) / std).astype(np.float32, "C"), online.encode(batch.obs.inputs)
        sums, counts = np.zeros((len(rows), len(mean), 2)), batch.bounds[1:] - batch.bounds[:-1]
        library().q_gradients(
            *(ctypes.byref(online.struct), len(rows), address(batch.bounds, "int64"), address(inputs)),
            *(address(batch.actions, "int64"), address(targets), self.algorithm.config.q_loss == "huber"),
            *(address(rows), rows.shape[1], address(sums, "float64")),
        )
        sums[..., 1] = (sums[..., 1] * std.T + counts[:, None] * mean.T) * self.units[batch.body]
        by_shard = zip(counts.tolist(), sums.reshape(len(rows), -1).tolist(), strict=True)
        return [LossSummary(count, dict(zip(self.names, own, strict=True))) for count, own in by_shard]

    def _values(self, tower: CompiledTower, inputs: np.ndarray) -> np.ndarray:
        """`[N, critics, actions]`"""
        critics = tower.struct.heads
        return tower.run(inputs).reshape(len(inputs), critics, tower.outputs // critics)

    def _scores(self, values: np.ndarray, batch: ReplayBatch) -> np.ndarray:
        scores = weighted_sum(values, self.weights[batch.body])
        if MASK not in batch.next_obs.inputs:
            return scores
        policy = self.algorithm.models[batch.body].distribution
        return policy.masked(torch.from_numpy(scores), batch.next_obs.inputs[MASK]).numpy()
