"""A fixed group of envs with everything that belongs to them. Nothing here knows its rank."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dppo.data.buffer import Buffer
from dppo.envs.batched import close_env
from dppo.envs.encoded import EncodedEnv
from dppo.envs.factory import EnvFactory
from dppo.envs.resumable import ResumableEnv
from dppo.maths.seeds import draw_seeds, generator
from dppo.nets.actor_critic import ActorCritic
from dppo.parallel.statistics import MetricAccumulator
from dppo.rollout.episode_state import EpisodeState
from dppo.spaces.interface import Interface


def share(total: int, parts: int, index: int) -> range:
    """Part `index` of `total` things cut into runs whose lengths differ by at most one."""
    size, longer = divmod(total, parts)
    return range(index * size + min(index, longer), (index + 1) * size + min(index + 1, longer))


class Shard:
    def __init__(self, index: int, factory: EnvFactory, interface: Interface, model: ActorCritic) -> None:
        self.config = config = factory.config
        assert config.shards
        self.index, self.factory, self.interface, self.model = index, factory, interface, model
        self.envs = share(config.num_envs, config.shards, index)
        self.num_envs = count = len(self.envs)
        self.open_env()
        self.generators: dict[str, np.random.Generator] = {}
        totals = np.zeros((count, 3 + len(config.constraint_keys)))
        self.episodes = EpisodeState(np.ones(count, bool), totals, model.blank_states(count))
        self.curiosity_cache: dict[str, Any] = {}
        self.buffer: Buffer | None = None
        """The algorithm's. It is saved apart from the rest, in pieces."""
        self.metrics = MetricAccumulator()

    def open_env(self) -> None:
        config, index = self.config, self.index
        simulator_seed = int(draw_seeds(generator(config.seed, "simulator", index), 1)[0])
        simulator = self.factory.batched(self.num_envs, simulator_seed)
        encoded = EncodedEnv(simulator, self.interface, config.constraint_keys, config.env, self.envs.start)
        self.env = ResumableEnv(encoded, generator(config.seed, "episodes", index), config.restore_limit)
        self.is_open = True

    def rng(self, purpose: str) -> np.random.Generator:
        """A generator that is the same on any rank and after a resume. Each purpose has its own."""
        if purpose not in self.generators:
            self.generators[purpose] = generator(self.config.seed, purpose, self.index)
        return self.generators[purpose]

    def start(self) -> None:
        self.env.reset(self.env.encoded.everyone)

    def state_dict(self, why_no_env: str | None = None) -> dict[str, Any]:
        return {
            "env": self.env.state_dict(why_no_env),
            "generators": {purpose: rng.bit_generator.state for purpose, rng in self.generators.items()},
            "kept": {"curiosity": self.curiosity_cache},
            **self.episodes.state_dict(),
            "tally": self.metrics.state_dict(),
        }

    def load_state_dict(
        self, state: dict[str, Any], on_event: Callable[[], None], why_no_replay: str | None
    ) -> str | None:
        """Returns why the envs had to start new episodes, if they had to."""
        for purpose, saved in state["generators"].items():
            self.rng(purpose).bit_generator.state = saved
        self.curiosity_cache = state["kept"].get("curiosity", {})
        self.metrics.load_state_dict(state["tally"])
        problem = self.env.restore(state["env"], on_event, why_no_replay)
        if problem is None:
            self.episodes = EpisodeState.from_state_dict(state, self.model)
        return problem

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            close_env(self.env.simulator)
