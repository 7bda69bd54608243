"""The agents of a run. Most runs have one, with one body."""

import hashlib
from collections.abc import Sequence
from typing import Any

from dppo.algorithms import algorithm_named
from dppo.algorithms.base import Rollouts, Task
from dppo.config import Config
from dppo.parallel.reductions import Reducer


class Team:
    def __init__(self, config: Config, tasks: Sequence[Task], reducer: Reducer, device: str) -> None:
        self.config, self.reducer = config, reducer
        by_agent: dict[str, list[Task]] = {}
        for label, task in zip(config.agents or [""] * len(tasks), tasks, strict=True):
            by_agent.setdefault(label, []).append(task)
        make = algorithm_named(config.algo)
        self.agents = [make(config, own, reducer, device) for own in by_agent.values()]
        self.bodies = [body for agent in self.agents for body in agent.bodies]

    def collect(self) -> list[Rollouts]:
        return [agent.collect() for agent in self.agents]

    def learn(self, rollouts: Sequence[Rollouts], progress: float) -> None:
        for agent, own in zip(self.agents, rollouts, strict=True):
            agent.learn(own, progress)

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
