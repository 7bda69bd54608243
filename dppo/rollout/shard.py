"""A fixed group of envs with everything that belongs to them. Nothing here knows its rank."""

from typing import Any

import numpy as np
from torch import Tensor

from dppo.config import Config
from dppo.envs.encoded import EncodedEnv
from dppo.envs.factory import EnvFactory
from dppo.envs.resumable import ResumableEnv
from dppo.maths.seeds import draw_seeds, generator
from dppo.nets.actor_critic import ActorCritic
from dppo.parallel.statistics import Tally
from dppo.spaces.interface import Interface


def share(total: int, parts: int, index: int) -> range:
    """Part `index` of `total` things cut into runs whose lengths differ by at most one."""
    size, longer = divmod(total, parts)
    return range(index * size + min(index, longer), (index + 1) * size + min(index + 1, longer))


class Shard:
    def __init__(
        self, index: int, config: Config, factory: EnvFactory, interface: Interface, model: ActorCritic
    ) -> None:
        assert config.shards
        self.index = index
        envs = share(config.num_envs, config.shards, index)
        self.num_envs = len(envs)
        simulator_seed = int(draw_seeds(generator(config.seed, "simulator", index), 1)[0])
        encoded = EncodedEnv(
            factory.batched(len(envs), simulator_seed),
            interface,
            config.constraint_keys,
            config.env,
            envs.start,
        )
        self.env = ResumableEnv(encoded, generator(config.seed, "episodes", index), config.restore_limit)
        self.action_rng = generator(config.seed, "actions", index)
        self.minibatch_rng = generator(config.seed, "minibatches", index)
        self.starts = np.ones(self.num_envs, bool)
        """Whether each env's next step is the first of an episode."""
        self.episode = np.zeros((self.num_envs, 2 + len(config.constraint_keys)))
        """Length, return and costs of the running episodes."""
        self.states: dict[str, Tensor] = model.blank_states(self.num_envs)
        self.carry: dict[str, np.ndarray] = {}
        """What streams keep for each env from one rollout to the next."""
        self.tally = Tally()

    def start(self) -> None:
        self.env.reset(self.env.encoded.everyone)

    def state_dict(self) -> dict[str, Any]:
        return {
            "env": self.env.state_dict(),
            "action_rng": self.action_rng.bit_generator.state,
            "minibatch_rng": self.minibatch_rng.bit_generator.state,
            "starts": self.starts,
            "episode": self.episode,
            "states": self.states,
            "carry": self.carry,
            "tally": self.tally.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> str | None:
        """Returns why the envs had to start new episodes, if they had to."""
        self.action_rng.bit_generator.state = state["action_rng"]
        self.minibatch_rng.bit_generator.state = state["minibatch_rng"]
        self.tally.load_state_dict(state["tally"])
        problem = self.env.restore(state["env"])
        if problem is None:
            self.starts, self.episode, self.carry = state["starts"], state["episode"], state["carry"]
            self.states = {
                name: state["states"][name].to(blank.device) for name, blank in self.states.items()
            }
        return problem

    def close(self) -> None:
        self.env.simulator.close()
