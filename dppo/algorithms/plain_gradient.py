"""The gradient of PolicyGradient.loss for a plain model, derived by hand. See nets/plain.py for why."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from dppo.algorithms.targets import Lesson
from dppo.config import Config
from dppo.nets.actor_critic import ACTOR
from dppo.nets.plain import PlainNet
from dppo.optim.learner import Report

PolicySlope = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[float, np.ndarray]]
Gradients = Mapping[Tensor, np.ndarray]


class PlainGradient:
    """For one shard's lesson."""

    def __init__(self, net: PlainNet, lesson: Lesson, config: Config, policy_slope: PolicySlope) -> None:
        self.net, self.lesson, self.config, self.policy_slope = net, lesson, config, policy_slope
        batch, targets = lesson.batch, lesson.targets
        # A critic reads all fields in their order, and the actor only `vector`, which is the first or the last.
        fields = list(net.model.towers.values())[-1].encoder.fields
        obs = torch.cat([batch.inputs[name][: len(batch.actions), 0] for name in fields], 1)
        width = fields["vector"].shape[0]
        self.actor_rows = slice(width) if next(iter(fields)) == "vector" else slice(-width, None)
        columns = [
            obs,
            batch.actions,
            lesson.advantages,
            lesson.old_log_probs,
            *targets.returns,
            *targets.values,
        ]
        self.table = np.column_stack([column.numpy() for column in columns])
        ends = np.cumsum([column.shape[1] for column in columns[:3]]).tolist()
        self.rows = list(map(slice, [0, *ends], [*ends, None]))

    def __call__(self, part: np.ndarray, gradients: Gradients) -> Report:
        """Writes the gradient of the loss summed over the samples `part`."""
        if not len(part):
            for gradient in gradients.values():
                gradient.fill(0)
            return Report(0, {})
        net, table = self.net, np.ascontiguousarray(self.table.take(part, 0).T)
        obs, actions, advantages, (old_log_probs, *critic_rows) = (table[rows] for rows in self.rows)
        sums: dict[str, float] = {}

        def slope_of(log_probs: np.ndarray) -> np.ndarray:
            log_ratio = log_probs - old_log_probs
            change = np.expm1(log_ratio)
            sums["policy/kl"] = (change - log_ratio).sum()
            sums["policy/clip_fraction"] = int(np.count_nonzero(np.abs(change) > self.config.clip))
            sums["policy/loss"], slope = self.policy_slope(log_probs, log_ratio, advantages)
            return self.config.policy_coef * slope

        features = {
            name: tower.forward(obs[self.actor_rows] if name == ACTOR else obs)
            for name, tower in net.towers.items()
        }
        outputs = net.policy_head.forward(features[ACTOR])
        if net.log_std is None:
            slope = self._categorical(outputs, actions[0].astype(np.intp), slope_of, sums)
        else:
            slope = self._gaussian(outputs, actions, net.log_std, slope_of, sums, gradients)
        slopes = {ACTOR: net.policy_head.backward(slope, gradients, to_input=True)}

        for index, (name, (tower, head)) in enumerate(net.value_heads.items()):
            target, old = critic_rows[index :: len(net.value_heads)]
            slope, sums[f"{name}/value_loss"] = self._value(head.forward(features[tower])[0], target, old)
            slope = head.backward(slope[None], gradients, to_input=True)
            slopes[tower] = slopes[tower] + slope if tower in slopes else slope
        for name, slope in slopes.items():
            net.towers[name].backward(slope, gradients, to_input=False)
        return Report(len(part), sums)

    def _gaussian(
        self,
        mean: np.ndarray,
        actions: np.ndarray,
        parameter: Tensor,
        slope_of: Callable[[np.ndarray], np.ndarray],
        sums: dict[str, float],
        gradients: Gradients,
    ) -> np.ndarray:
        config, (size, count), log_std = self.config, mean.shape, parameter.detach().numpy()
        inverse_std = np.exp(-log_std)[:, None]
        distance = (actions - mean) * inverse_std
        squares = distance * distance
        constant = float(log_std.sum()) + size * 0.5 * math.log(math.tau)
        slope = slope_of(-0.5 * squares.sum(0) - constant)
        sums["policy/entropy"] = count * (constant + 0.5 * size)
        gradients[parameter][:] = squares @ slope - (slope.sum() + config.entropy_coef * count)
        if config.sigma_penalty:
            variance = np.exp(2 * log_std)
            sums["policy/sigma_penalty"] = count * variance.mean()
            gradients[parameter][:] += (2 * config.sigma_penalty * count / size) * variance
        return distance * inverse_std * slope

    def _categorical(
        self,
        logits: np.ndarray,
        actions: np.ndarray,
        slope_of: Callable[[np.ndarray], np.ndarray],
        sums: dict[str, float],
    ) -> np.ndarray:
        log_probs = logits - logits.max(0)
        log_probs -= np.log(np.exp(log_probs).sum(0))
        probs, taken = np.exp(log_probs), (actions, np.arange(len(actions)))
        entropy, slope = -(probs * log_probs).sum(0), slope_of(log_probs[taken])
        sums["policy/entropy"] = entropy.sum()
        if self.config.sigma_penalty:
            sums["policy/sigma_penalty"] = 0.0
        result = probs * (self.config.entropy_coef * (log_probs + entropy) - slope)
        result[taken] += slope
        return result

    def _value(self, value: np.ndarray, target: np.ndarray, old: np.ndarray) -> tuple[np.ndarray, float]:
        error = slope = value - target
        if (clip := self.config.value_clip) is not None:
            clipped = old + np.clip(value - old, -clip, clip) - target
            held = (np.abs(value - old) > clip) & (np.abs(clipped) > np.abs(error))
            error, slope = np.where(held, clipped, error), error * ~held
        return self.config.value_coef * slope, 0.5 * float(error @ error)
