"""Deep Q-learning (Mnih et al. 2015), and its double form (van Hasselt et al. 2016)."""

import math
from itertools import accumulate, pairwise

import numpy as np
from torch import Tensor

from dppo.algorithms.base import Sizes
from dppo.algorithms.q_learning import QLearning
from dppo.algorithms.q_network import of_actions
from dppo.algorithms.replay_batches import ReplayBatch
from dppo.config import Config
from dppo.config.algorithms import BUILT_IN
from dppo.data.replay import ShardReplay
from dppo.rollout.shard import Shard


class Dqn(QLearning):
    traits = BUILT_IN["dqn"]

    def sample(self, shard: Shard, replay: ShardReplay) -> list[np.ndarray]:
        """A shard's part of a batch follows its part of the envs, so every transition is as likely."""
        config, counts = self.config, []
        for number in range(self.update_count, self.update_count + config.minibatches):
            # Shards whose part is no whole number take turns at the remainder.
            first, last = (
                env * config.replay_batch + number % config.num_envs
                for env in (shard.envs.start, shard.envs.stop)
            )
            counts.append(last // config.num_envs - first // config.num_envs)
        indices = replay.sample(sum(counts), config.n_steps, shard.rng("replay"))
        return [indices[first:last] for first, last in pairwise(accumulate(counts, initial=0))]

    def next_values(self, batch: ReplayBatch) -> Tensor:
        values = self.target.forward(batch.body, batch.next_obs)
        return of_actions(values, self.models[batch.body].scores(values, batch.next_obs.inputs).argmax(1))

    @classmethod
    def sizes(cls, config: Config) -> Sizes:
        least = super().sizes(config)
        rows = max(math.ceil(config.replay_size / config.num_envs), least.replay_rows)
        return Sizes(config.replay_batch * (len(config.envs) or 1), "--replay-batch", least.updates, rows)


class DoubleDqn(Dqn):
    traits = BUILT_IN["double-dqn"]

    def next_values(self, batch: ReplayBatch) -> Tensor:
        """The online network chooses the action, and the target network values it."""
        online, target = (net.forward(batch.body, batch.next_obs) for net in (self.online, self.target))
        return of_actions(target, self.models[batch.body].scores(online, batch.next_obs.inputs).argmax(1))
