"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018). Its loop is in continuous_q.py."""

import math

from torch import Tensor

from dppo.algorithms.base import Body
from dppo.algorithms.continuous_q import ContinuousQLearning
from dppo.algorithms.replay_batches import ReplayBatch
from dppo.config.algorithms import BUILT_IN
from dppo.nets.continuous_q import SacModel
from dppo.nets.encoders import Inputs
from dppo.optim.losses import Loss


class Sac(ContinuousQLearning):
    traits, model_class = BUILT_IN["sac"], SacModel
    models: list[SacModel]  # type: ignore[assignment]

    def next_values(self, batch: ReplayBatch) -> Tensor:
        """The entropy counts as part of the task's reward."""
        actions, log_probs = self._sample(batch, batch.next_obs.inputs, 0)
        values = self.target_models[batch.body].least_q(batch.next_obs.inputs, actions)
        values[0] -= self.models[batch.body].log_temperature.exp() * log_probs
        return values

    def actor_loss(self, batch: ReplayBatch) -> Loss:
        model, (actions, log_probs) = self.models[batch.body], self._sample(batch, batch.obs.inputs, 1)
        value = self.objective(batch, model.least_q(batch.obs.inputs, actions).unbind())
        entropy = -log_probs.detach()
        loss = Loss.of(
            {
                "policy/loss": (1.0, model.log_temperature.detach().exp() * log_probs - value),
                "policy/temperature_loss": (
                    1.0,
                    model.log_temperature * (entropy - self.target_entropy(batch.body)),
                ),
            }
        )
        loss.diagnostics["policy/entropy"] = entropy.sum()
        return loss

    def target_entropy(self, body: int) -> float:
        return self.config.target_entropy * self.models[body].distribution.size

    def metrics(self, body: Body) -> dict[str, float]:
        log_temperature = self.models[self.bodies.index(body)].log_temperature.item()
        return super().metrics(body) | {"policy/temperature": math.exp(log_temperature)}

    def _sample(self, batch: ReplayBatch, inputs: Inputs, draw: int) -> tuple[Tensor, Tensor]:
        model = self.models[batch.body]
        return model.distribution.sample_with_log_prob(
            model.actor_outputs(inputs), model.upload(batch.noise[draw])
        )
