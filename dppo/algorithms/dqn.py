"""Deep Q-learning (Mnih et al. 2015), and its double form (van Hasselt et al. 2016)."""

import numpy as np
from torch import Tensor

from dppo.algorithms.drills import Drill
from dppo.algorithms.q_learning import QLearning
from dppo.algorithms.q_network import of_actions
from dppo.rollout.replay import Replay
from dppo.rollout.shard import Shard


class Dqn(QLearning):
    def batches(self, shard: Shard, replay: Replay) -> list[np.ndarray]:
        """A shard's part of a batch follows its part of the envs, so every transition is as likely."""
        config, rng = self.config, shard.rng("replay")
        # Shards whose part is no whole number take turns at the remainder.
        offsets = (self.updates + np.arange(config.minibatches)) % config.num_envs
        first, last = (
            (env * config.replay_batch + offsets) // config.num_envs
            for env in (shard.envs.start, shard.envs.stop)
        )
        places = replay.draw(int((last - first).sum()), config.n_steps, rng)
        return np.split(places, (last - first).cumsum()[:-1])

    def next_values(self, body: int, drill: Drill) -> np.ndarray:
        values = self.target.values(body, drill.later)
        best = self.scores(body, self.values_that_choose(body, drill, values), drill).numpy().argmax(1)
        return values[:, np.arange(len(drill)), best]

    def values_that_choose(self, body: int, drill: Drill, of_target: np.ndarray) -> np.ndarray:
        return of_target

    def bootstrap(self, body: int, drill: Drill) -> Tensor:
        values = self.target.forward(body, drill.later)
        return of_actions(values, self.models[body].scores(values, drill.later.inputs).argmax(1))


class DoubleDqn(Dqn):
    def values_that_choose(self, body: int, drill: Drill, of_target: np.ndarray) -> np.ndarray:
        return self.online.values(body, drill.later)

    def bootstrap(self, body: int, drill: Drill) -> Tensor:
        scores = self.models[body].scores(self.online.forward(body, drill.later), drill.later.inputs)
        return of_actions(self.target.forward(body, drill.later), scores.argmax(1))
