"""SARSA (Rummery and Niranjan 1994): the values of the exploring policy itself."""

import numpy as np
from torch import Tensor

from dppo.algorithms.q_learning import QLearning
from dppo.algorithms.q_network import of_actions
from dppo.algorithms.replay_batches import ReplayBatch
from dppo.config.algorithms import BUILT_IN
from dppo.data.replay import ShardReplay
from dppo.rollout.shard import Shard


class Sarsa(QLearning):
    traits = BUILT_IN["sarsa"]

    def sample(self, shard: Shard, replay: ShardReplay) -> list[np.ndarray]:
        """Each step once. A rollout's last ones wait for the next, which shows the action that followed."""
        indices = replay.newly_complete(self.config.rollout_steps, self.config.n_steps)
        return np.array_split(shard.rng("minibatches").permutation(indices), self.config.minibatches)

    def next_values(self, batch: ReplayBatch) -> Tensor:
        """After a time limit no action is taken, and the policy's expectation stands in."""
        model, values = self.models[batch.body], self.target.forward(batch.body, batch.next_obs)
        taken = of_actions(values, model.upload(batch.next_actions.clip(0)))
        probs = model.distribution.probs(model.scores(values, batch.next_obs.inputs))
        return (values * probs).sum(-1).where(model.upload(batch.truncated), taken)
