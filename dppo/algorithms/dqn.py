"""Deep Q-learning (Mnih et al. 2015), and its double form (van Hasselt et al. 2016)."""

import numpy as np
from torch import Tensor

from dppo.algorithms.base import Sizes
from dppo.algorithms.q_learning import QLearning
from dppo.algorithms.q_network import of_actions
from dppo.algorithms.replay_batches import ReplayBatch
from dppo.algorithms.replay_learning import replay_sizes
from dppo.config import Config
from dppo.config.algorithms import BUILT_IN
from dppo.data.replay import ShardReplay
from dppo.rollout.shard import Shard


class Dqn(QLearning):
    traits = BUILT_IN["dqn"]

    def sample(self, shard: Shard, replay: ShardReplay) -> list[np.ndarray]:
        return self.sample_uniformly(shard, self.config.minibatches)

    def next_values(self, batch: ReplayBatch) -> Tensor:
        values = self.target.forward(batch.body, batch.next_obs)
        return of_actions(values, self.models[batch.body].scores(values, batch.next_obs.inputs).argmax(1))

    @classmethod
    def sizes(cls, config: Config) -> Sizes:
        return replay_sizes(config, super().sizes(config).updates)


class DoubleDqn(Dqn):
    traits = BUILT_IN["double-dqn"]

    def next_values(self, batch: ReplayBatch) -> Tensor:
        """The online network chooses the action, and the target network values it."""
        online, target = (net.forward(batch.body, batch.next_obs) for net in (self.online, self.target))
        return of_actions(target, self.models[batch.body].scores(online, batch.next_obs.inputs).argmax(1))
