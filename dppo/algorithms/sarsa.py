"""SARSA (Rummery and Niranjan 1994): the values of the exploring policy itself."""

import numpy as np
from torch import Tensor

from dppo.algorithms.drills import Drill
from dppo.algorithms.q_learning import QLearning
from dppo.algorithms.q_network import of_actions
from dppo.rollout.replay import Replay
from dppo.rollout.shard import Shard


class Sarsa(QLearning):
    def batches(self, shard: Shard, replay: Replay) -> list[np.ndarray]:
        """Each step once. A rollout's last ones wait for the next, which shows the action that followed."""
        places = replay.newly_complete(self.config.rollout_steps, self.config.n_steps)
        return np.array_split(shard.rng("minibatches").permutation(places), self.config.minibatches)

    def next_values(self, body: int, drill: Drill) -> np.ndarray:
        """After a time limit no action is taken, and the policy's expectation stands in."""
        values = self.target.values(body, drill.later)
        result = values[:, np.arange(len(drill)), drill.next_actions]
        if (cut := _is_cut(drill)).any():
            chances = self.models[body].distribution.chances(self.scores(body, values, drill)).numpy()
            result[:, cut] = (values * chances).sum(-1)[:, cut]
        return result

    def bootstrap(self, body: int, drill: Drill) -> Tensor:
        model, values = self.models[body], self.target.forward(body, drill.later)
        result = of_actions(values, model.upload(drill.next_actions.clip(0)))
        if (cut := _is_cut(drill)).any():
            chances = model.distribution.chances(model.scores(values, drill.later.inputs))
            result = (values * chances).sum(-1).where(model.upload(cut), result)
        return result


def _is_cut(drill: Drill) -> np.ndarray:
    return (drill.next_actions < 0) & drill.discounts.any(0)
