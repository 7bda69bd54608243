"""A fixed group of envs with everything that belongs to them. Nothing here knows its rank."""

import math
from collections.abc import Callable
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
from dppo.rollout.replay import Replay
from dppo.spaces.interface import Interface


def share(total: int, parts: int, index: int) -> range:
    """Part `index` of `total` things cut into runs whose lengths differ by at most one."""
    size, longer = divmod(total, parts)
    return range(index * size + min(index, longer), (index + 1) * size + min(index + 1, longer))


def replay_rows(config: Config) -> int:
    """SARSA keeps only the steps that it has yet to learn from."""
    wanted = 0 if config.algo == "sarsa" else math.ceil(config.replay_size / config.num_envs)
    return max(wanted, config.rollout_steps + config.n_steps)


class Shard:
    def __init__(
        self, index: int, config: Config, factory: EnvFactory, interface: Interface, model: ActorCritic
    ) -> None:
        assert config.shards
        self.index = index
        self.envs = envs = share(config.num_envs, config.shards, index)
        self.num_envs = len(envs)
        self.config, self.factory, self.interface = config, factory, interface
        self.open_env()
        self.log_prob = model.distribution.log_prob
        self.seed = config.seed
        self.generators: dict[str, np.random.Generator] = {}
        self.starts = np.ones(self.num_envs, bool)
        """Whether each env's next step is the first of an episode."""
        self.episode = np.zeros((self.num_envs, 3 + len(config.constraint_keys)))
        """Length, return, costs and discounted return of the running episodes."""
        self.states: dict[str, Tensor] = model.blank_states(self.num_envs)
        self.carry: dict[str, Any] = {}
        """What streams keep for each env from one rollout to the next."""
        self.kept: dict[str, Any] = {}
        """What outlives the running episodes, such as a cache."""
        self.replay = (
            Replay(replay_rows(config), self.num_envs, config.frames) if config.is_value_based else None
        )
        """Saved apart from the rest, in pieces."""
        self.tally = Tally()

    def open_env(self) -> None:
        config, index = self.config, self.index
        simulator_seed = int(draw_seeds(generator(config.seed, "simulator", index), 1)[0])
        simulator = self.factory.batched(self.num_envs, simulator_seed)
        encoded = EncodedEnv(simulator, self.interface, config.constraint_keys, config.env, self.envs.start)
        self.env = ResumableEnv(encoded, generator(config.seed, "episodes", index), config.restore_limit)
        self.is_open = True

    def rng(self, purpose: str) -> np.random.Generator:
        if purpose not in self.generators:
            self.generators[purpose] = generator(self.seed, purpose, self.index)
        return self.generators[purpose]

    def start(self) -> None:
        self.env.reset(self.env.encoded.everyone)

    def state_dict(self, why_no_env: str | None = None) -> dict[str, Any]:
        return {
            "env": self.env.state_dict(why_no_env),
            "generators": {purpose: rng.bit_generator.state for purpose, rng in self.generators.items()},
            "kept": self.kept,
            "starts": self.starts,
            "episode": self.episode,
            "states": self.states,
            "carry": self.carry,
            "tally": self.tally.state_dict(),
        }

    def load_state_dict(
        self, state: dict[str, Any], on_event: Callable[[], None], why_no_replay: str | None
    ) -> str | None:
        """Returns why the envs had to start new episodes, if they had to."""
        for purpose, saved in state["generators"].items():
            self.rng(purpose).bit_generator.state = saved
        self.kept = state["kept"]
        self.tally.load_state_dict(state["tally"])
        problem = self.env.restore(state["env"], on_event, why_no_replay)
        if problem is None:
            if (
                held := state["carry"].get("backlog")
            ) and "log_probs" not in held:  # dppo 0.1.0 left them out
                outputs, actions = (held[name].flatten(0, 1) for name in ("outputs", "actions"))
                held["log_probs"] = self.log_prob(outputs, actions).detach().view(held["valid"].shape)
            self.starts, self.episode, self.carry = state["starts"], state["episode"], state["carry"]
            self.states = {
                name: state["states"][name].to(blank.device) for name, blank in self.states.items()
            }
        return problem

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.env.simulator.close()
