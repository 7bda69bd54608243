"""The agents of a run. Most runs have one, with one body."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dppo.algorithms import algorithm_named
from dppo.algorithms.base import BodySpec, Rollouts
from dppo.config import Config
from dppo.envs.factory import EnvFactory
from dppo.kernels.choice import accelerate
from dppo.parallel.reductions import Reducer
from dppo.rollout.shard import Shard


class Team:
    def __init__(self, config: Config, specs: Sequence[BodySpec], reducer: Reducer, device: str) -> None:
        self.config, self.reducer = config, reducer
        by_agent: dict[str, list[BodySpec]] = {}
        for label, spec in zip(config.agents or [""] * len(specs), specs, strict=True):
            by_agent.setdefault(label, []).append(spec)
        make = algorithm_named(config.algo)
        self.agents = [make(config, own, reducer, device) for own in by_agent.values()]
        self.bodies = [body for agent in self.agents for body in agent.bodies]
        self.gradient_notes = list(dict.fromkeys(map(accelerate, self.agents)))

    def add_shards(self, indices: range, factories: Mapping[str, EnvFactory]) -> Iterator[Shard]:
        """Yields each as it is made, so that the caller can close them if a later one fails."""
        for agent in self.agents:
            for body in agent.bodies:
                for index in indices:
                    yield agent.add_shard(body, index, factories[body.name])

    def collect(self) -> list[Rollouts]:
        return [agent.collect() for agent in self.agents]

    def learn(self, rollouts: Sequence[Rollouts], progress: float) -> None:
        for agent, own in zip(self.agents, rollouts, strict=True):
            agent.iterate(own, progress)

    def metrics(self) -> dict[str, dict[str, float]]:
        return {body.name: agent.metrics(body) for agent in self.agents for body in agent.bodies}

    def is_finite(self) -> bool:
        return all(t.isfinite().all() for body in self.bodies for t in body.model.state_dict().values())

    def sha256(self) -> str:
        hashes = [body.model.sha256() for body in self.bodies]
        return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()

    def state_dict(self) -> list[dict[str, Any]]:
        return [agent.state_dict() for agent in self.agents]

    def load_state_dict(self, state: Sequence[dict[str, Any]]) -> None:
        for agent, own in zip(self.agents, state, strict=True):
            agent.load_state_dict(own)
