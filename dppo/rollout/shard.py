"""A fixed set of envs with everything that belongs to them, but for their simulator. Nothing here knows its rank."""

from typing import Any

import numpy as np

from dppo.config import Config
from dppo.data.buffer import Buffer
from dppo.data.rollout import Rollout
from dppo.maths.seeds import generator
from dppo.maths.shares import share
from dppo.nets.actor_critic import ActorCritic
from dppo.parallel.statistics import MetricAccumulator
from dppo.rollout.episode_state import EpisodeState


class Shard:
    def __init__(self, index: int, config: Config, model: ActorCritic, agents: int = 1) -> None:
        """In the shard of a group, each of its `agents` counts as an env."""
        assert config.shards
        self.index, self.config, self.model = index, config, model
        self.envs = share(config.num_envs, config.shards, index)
        self.num_envs = count = len(self.envs) * agents
        self.generators: dict[str, np.random.Generator] = {}
        totals = np.zeros((count, 3 + len(config.constraint_keys)))
        self.episodes = EpisodeState(np.ones(count, bool), totals, model.blank_states(count))
        self.curiosity_cache: dict[str, Any] = {}
        self.buffer: Buffer | None = None
        """The algorithm's. It is saved apart from the rest, in pieces."""
        self.waiting_rollout: Rollout | None = None
        """With --overlap, the one from which the next iteration learns."""
        self.losses_in_torch: set[str] = set()
        """Those that the kernels could not run for this shard. That changes the rounding, so it is saved."""
        self.metrics = MetricAccumulator()
        self.members: dict[str, Shard] = {}
        """If its envs have several agents, the shard of each group."""

    def rng(self, purpose: str) -> np.random.Generator:
        """A generator that is the same on any rank and after a resume. Each purpose has its own."""
        if purpose not in self.generators:
            self.generators[purpose] = generator(self.config.seed, purpose, self.index)
        return self.generators[purpose]

    def state_dict(self) -> dict[str, Any]:
        return {
            "generators": {purpose: rng.bit_generator.state for purpose, rng in self.generators.items()},
            "kept": {"curiosity": self.curiosity_cache},
            "rollout": self.waiting_rollout and vars(self.waiting_rollout),
            "losses_in_torch": sorted(self.losses_in_torch),
            **self.episodes.state_dict(),
            **self.metrics.state_dict(),
            "members": {name: member.state_dict() for name, member in self.members.items()},
        }

    def load_state_dict(self, state: dict[str, Any], with_episodes: bool) -> None:
        for purpose, saved in state["generators"].items():
            self.rng(purpose).bit_generator.state = saved
        self.curiosity_cache = state["kept"].get("curiosity", {})
        waiting = state.get("rollout")
        self.waiting_rollout = Rollout(**waiting).to(self.model.storage) if waiting else None
        self.losses_in_torch = set(state.get("losses_in_torch", ()))
        self.metrics.load_state_dict(state)
        for name, member in self.members.items():
            member.load_state_dict(state["members"][name], with_episodes)
        if with_episodes:
            self.episodes = EpisodeState.from_state_dict(state, self.model)
