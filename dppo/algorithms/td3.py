"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018). Its loop is in continuous_q.py."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from dppo.algorithms.base import BodySpec
from dppo.algorithms.continuous_q import ContinuousQLearning
from dppo.algorithms.replay_batches import ReplayBatch
from dppo.config import Config
from dppo.config.algorithms import BUILT_IN
from dppo.nets.continuous_q import Td3Model
from dppo.optim.losses import Loss
from dppo.parallel.reductions import Reducer

_NOISE_CLIP = 2.5  # in sigmas


class Td3(ContinuousQLearning):
    traits, model_class = BUILT_IN["td3"], Td3Model

    def __init__(self, config: Config, specs: Sequence[BodySpec], reducer: Reducer, device: str) -> None:
        super().__init__(config, specs, reducer, device)
        self._set_exploration()

    def next_values(self, batch: ReplayBatch) -> Tensor:
        target, inputs = self.target_models[batch.body], batch.next_obs.inputs
        actions = self.smoothed(target.actor_outputs(inputs).tanh(), target.upload(batch.noise[0]))
        return target.least_q(inputs, actions)

    def smoothed(self, actions: Any, noise: Any) -> Any:
        """Noise on the target's actions keeps the actor from exploiting a narrow peak of a critic."""
        return (actions + self.config.target_noise * noise.clip(-_NOISE_CLIP, _NOISE_CLIP)).clip(-1, 1)

    def actor_loss(self, batch: ReplayBatch) -> Loss:
        model, inputs = self.models[batch.body], batch.obs.inputs
        actions = model.actor_outputs(inputs).tanh()
        value = self.objective(batch, [model.q(critic, inputs, actions) for critic in model.critics.values()])
        return Loss.of({"policy/loss": (1.0, -value)})

    def update(self) -> None:
        super().update()
        self._set_exploration()

    def adopt_weights(self) -> None:
        super().adopt_weights()
        self._set_exploration()

    def _set_exploration(self) -> None:
        """During the warm-up, the noise spans all actions."""
        std = 1.0 if self.steps_seen < self.config.warmup_steps else self.config.action_noise
        for model in self.models:
            model.distribution.log_std.fill_(math.log(std))
