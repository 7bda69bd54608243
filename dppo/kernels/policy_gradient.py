"""The gradient of `PolicyGradient.loss` for a dense model, derived by hand."""

import math
from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from dppo.algorithms.base import Algorithm
from dppo.data.rollout_buffer import RolloutBuffer
from dppo.kernels.mlp import NumpyMlp
from dppo.nets.actor_critic import ACTOR
from dppo.nets.distributions import Gaussian
from dppo.optim.learner import Gradients
from dppo.optim.losses import LossSummary

Surrogate = Callable[[np.ndarray, np.ndarray, np.ndarray, float], tuple[float, np.ndarray]]
"""Log-probabilities, log-ratios, advantages `[objectives, N]` and clip -> the loss and its gradient by the first."""


def ppo_surrogate(
    _: np.ndarray, log_ratio: np.ndarray, advantages: np.ndarray, clip: float
) -> tuple[float, np.ndarray]:
    ratio = np.exp(log_ratio)
    free, clipped = ratio * advantages, np.minimum(np.maximum(ratio, 1 - clip), 1 + clip) * advantages
    return -np.minimum(free, clipped).sum(), -(free * (free <= clipped)).sum(0)


def a2c_surrogate(
    log_probs: np.ndarray, _: np.ndarray, advantages: np.ndarray, __: float
) -> tuple[float, np.ndarray]:
    grad = -advantages.sum(0)
    return float(grad @ log_probs), grad


class _Table:
    """A buffer's tensors side by side, so that one `take` gathers a minibatch."""

    def __init__(self, buffer: RolloutBuffer) -> None:
        self.advantages = buffer.advantages
        # A critic reads all fields in their order, and the actor only `vector`, which is the first or the last.
        fields = list(buffer.model.towers.values())[-1].encoder.fields
        obs = torch.cat([buffer.inputs[name][: len(buffer.actions), 0] for name in fields], 1)
        width = fields["vector"].shape[0]
        self.actor_rows = slice(width) if next(iter(fields)) == "vector" else slice(-width, None)
        matrices = [obs, buffer.actions, buffer.advantages]
        vectors = [buffer.old_log_probs, *buffer.returns.values(), *buffer.old_values.values()]
        self.values = np.column_stack([column.numpy() for column in (*matrices, *vectors)])
        ends = np.cumsum([matrix.shape[1] for matrix in matrices]).tolist()
        self.rows = list(map(slice, [0, *ends], [*ends, None]))


class PolicyGradientKernel:
    def __init__(self, algorithm: Algorithm, surrogate: Surrogate) -> None:
        self.algorithm, self.surrogate = algorithm, surrogate
        self.tables: WeakKeyDictionary[RolloutBuffer, _Table] = WeakKeyDictionary()
        self.networks = {
            (model := body.model): (
                {name: NumpyMlp.of(tower.mlp) for name, tower in model.towers.items()},
                NumpyMlp.of(model.policy_head),
                {
                    name: (critic.tower_name, NumpyMlp.of(critic.head))
                    for name, critic in model.critics.items()
                },
            )
            for body in algorithm.bodies
        }

    def __call__(self, buffer: RolloutBuffer, indices: np.ndarray, gradients: Gradients) -> LossSummary:
        if not len(indices):
            return LossSummary(0, {})
        if (table := self.tables.get(buffer)) is None or table.advantages is not buffer.advantages:
            table = self.tables[buffer] = _Table(buffer)
        config, (towers, policy_head, value_heads) = self.algorithm.config, self.networks[buffer.model]
        batch = np.ascontiguousarray(table.values.take(indices, 0).T)
        obs, actions, advantages, (old_log_probs, *critic_rows) = (batch[rows] for rows in table.rows)
        sums: dict[str, float] = {}

        def grad_by(log_probs: np.ndarray) -> np.ndarray:
            log_ratio = log_probs - old_log_probs
            change = np.expm1(log_ratio)
            sums["policy/kl"] = (change - log_ratio).sum()
            sums["policy/clip_fraction"] = int(np.count_nonzero(np.abs(change) > config.clip))
            sums["policy/loss"], grad = self.surrogate(log_probs, log_ratio, advantages, config.clip)
            return config.policy_coef * grad

        features = {
            name: net.forward(obs[table.actor_rows] if name == ACTOR else obs) for name, net in towers.items()
        }
        outputs, policy = policy_head.forward(features[ACTOR]), buffer.model.distribution
        if isinstance(policy, Gaussian):
            grad = self._gaussian(outputs, actions, policy.log_std, grad_by, sums, gradients)
        else:
            grad = self._categorical(outputs, actions[0].astype(np.intp), grad_by, sums)
        grads = {ACTOR: policy_head.backward(grad, gradients, to_input=True)}

        for index, (name, (tower, head)) in enumerate(value_heads.items()):
            target, old = critic_rows[index :: len(value_heads)]
            grad, sums[f"{name}/value_loss"] = self._value(head.forward(features[tower])[0], target, old)
            grad = head.backward(grad[None], gradients, to_input=True)
            grads[tower] = grads[tower] + grad if tower in grads else grad
        for name, grad in grads.items():
            towers[name].backward(grad, gradients, to_input=False)
        return LossSummary(len(indices), sums)

    def _gaussian(
        self,
        mean: np.ndarray,
        actions: np.ndarray,
        parameter: Tensor,
        grad_by: Callable[[np.ndarray], np.ndarray],
        sums: dict[str, float],
        gradients: Gradients,
    ) -> np.ndarray:
        config, (size, count), log_std = self.algorithm.config, mean.shape, parameter.detach().numpy()
        inverse_std = np.exp(-log_std)[:, None]
        distance = (actions - mean) * inverse_std
        squares = distance * distance
        constant = float(log_std.sum()) + size * 0.5 * math.log(math.tau)
        grad = grad_by(-0.5 * squares.sum(0) - constant)
        sums["policy/entropy"] = count * (constant + 0.5 * size)
        gradients[parameter][:] = squares @ grad - (grad.sum() + config.entropy_coef * count)
        if config.sigma_penalty:
            variance = np.exp(2 * log_std)
            sums["policy/sigma_penalty"] = count * variance.mean()
            gradients[parameter][:] += (2 * config.sigma_penalty * count / size) * variance
        return distance * inverse_std * grad

    def _categorical(
        self,
        logits: np.ndarray,
        actions: np.ndarray,
        grad_by: Callable[[np.ndarray], np.ndarray],
        sums: dict[str, float],
    ) -> np.ndarray:
        log_probs = logits - logits.max(0)
        log_probs -= np.log(np.exp(log_probs).sum(0))
        probs, taken = np.exp(log_probs), (actions, np.arange(len(actions)))
        entropy, grad = -(probs * log_probs).sum(0), grad_by(log_probs[taken])
        sums["policy/entropy"] = entropy.sum()
        if self.algorithm.config.sigma_penalty:
            sums["policy/sigma_penalty"] = 0.0
        result = probs * (self.algorithm.config.entropy_coef * (log_probs + entropy) - grad)
        result[taken] += grad
        return result

    def _value(self, value: np.ndarray, target: np.ndarray, old: np.ndarray) -> tuple[np.ndarray, float]:
        error = grad = value - target
        if (clip := self.algorithm.config.value_clip) is not None:
            clipped = old + np.clip(value - old, -clip, clip) - target
            held = (np.abs(value - old) > clip) & (np.abs(clipped) > np.abs(error))
            error, grad = np.where(held, clipped, error), error * ~held
        return self.algorithm.config.value_coef * grad, 0.5 * float(error @ error)
