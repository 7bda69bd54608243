"""The gradient of `QLearning.loss` for a dense Q network, derived by hand."""

from typing import Literal

import numpy as np
import torch

from dppo.algorithms.q_learning import QLearning
from dppo.algorithms.q_network import QInputs
from dppo.algorithms.replay_batches import ReplayBatch
from dppo.kernels.mlp import NumpyMlp
from dppo.nets.actor_critic import ACTOR
from dppo.nets.q import QModel
from dppo.optim.learner import Gradients
from dppo.optim.losses import LossSummary


class _NumpyQ:
    def __init__(self, model: QModel) -> None:
        self.tower = NumpyMlp.of(model.towers[ACTOR].mlp)
        self.heads = [NumpyMlp.of(critic.head) for critic in model.critics.values()]

    def forward(self, obs: QInputs) -> np.ndarray:
        """`[critics, N, actions]`"""
        features = self.tower.forward(obs.inputs["vector"].numpy()[:, 0].T)
        return np.array([head.forward(features).T for head in self.heads])

    def backward(self, grads: np.ndarray, gradients: Gradients) -> None:
        parts = [
            head.backward(own.T, gradients, to_input=True)
            for head, own in zip(self.heads, grads, strict=True)
        ]
        self.tower.backward(sum(parts[1:], parts[0]), gradients, to_input=False)


class QKernel:
    def __init__(
        self, algorithm: QLearning, next_action: Literal["target's best", "online's best", "taken"]
    ) -> None:
        self.algorithm, self.next_action = algorithm, next_action
        self.online = [_NumpyQ(model) for model in algorithm.online.models]
        self.target = [_NumpyQ(model) for model in algorithm.target.models]

    def __call__(self, batch: ReplayBatch, gradients: Gradients) -> LossSummary:
        if not len(batch):
            return LossSummary(0, {})
        algorithm, online = self.algorithm, self.online[batch.body]
        mean, std = algorithm.output_scales[batch.body]
        returns = batch.returns + batch.discounts * (self._next_values(batch) * std + mean)
        values, taken = online.forward(batch.obs), (slice(None), np.arange(len(batch)), batch.actions)
        error, grads = values[taken] - ((returns - mean) / std).astype(np.float32), np.zeros_like(values)
        grads[taken] = grad = error.clip(-1, 1) if algorithm.config.q_loss == "huber" else error
        online.backward(grads, gradients)
        losses, q = (grad * (error - 0.5 * grad)).sum(1), (values[taken] * std + mean).sum(1)
        sums: dict[str, float] = {}
        for index, (name, critic) in enumerate(algorithm.models[batch.body].critics.items()):
            sums |= {f"{name}/value_loss": losses[index], f"{name}/q": q[index] * critic.unit.item()}
        return LossSummary(len(batch), sums)

    def _next_values(self, batch: ReplayBatch) -> np.ndarray:
        model, values = self.algorithm.models[batch.body], self.target[batch.body].forward(batch.next_obs)
        weights, rows = model.weights.numpy()[:, None, None], np.arange(len(batch))
        if self.next_action != "taken":
            is_double = self.next_action == "online's best"
            choosing = self.online[batch.body].forward(batch.next_obs) if is_double else values
            return values[:, rows, (choosing * weights).sum(0).argmax(1)]
        result = values[:, rows, batch.next_actions]
        if (truncated := batch.truncated).any():
            probs = model.distribution.probs(torch.from_numpy((values * weights).sum(0))).numpy()
            result[:, truncated] = (values * probs).sum(-1)[:, truncated]
        return result
