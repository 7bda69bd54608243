"""The agents of a run. Most runs have one, with one body."""

import hashlib
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from dppo.algorithms import algorithm_named
from dppo.algorithms.base import Algorithm
from dppo.algorithms.body import Body, BodySpec
from dppo.config import Config
from dppo.data.rollout import Rollout
from dppo.device.waiting import SideStream
from dppo.envs.adapters.tensors import TensorAdapter
from dppo.envs.factory import EnvFactory
from dppo.parallel.hosting import Hosting
from dppo.parallel.reductions import Reducer
from dppo.parallel.statistics import Row, Summarizer
from dppo.rollout.collector import Interleaved

Collected = Mapping[Body, Sequence[Rollout]]
"""Each body's rollouts, one for each shard."""


class Team:
    def __init__(self, config: Config, specs: Sequence[BodySpec], reducer: Reducer, device: str) -> None:
        self.config, self.reducer = config, reducer
        self.agents, self.bodies = self._assemble(specs, device)
        self.learners = [body for agent in self.agents for body in agent.bodies]
        """The bodies that learn. Unless an env has several agents, they are the `bodies`, which have the envs."""
        self.side_stream = SideStream(self.agents[0].storage.device)
        self.gradient_notes = list(dict.fromkeys(agent.gradient_note() for agent in self.agents))
        self._summarizers = {body: Summarizer(reducer) for body in (*self.bodies, *self.learners)}

    def _assemble(self, specs: Sequence[BodySpec], device: str) -> tuple[list[Algorithm], list[Body]]:
        by_agent: dict[str, list[BodySpec]] = {}
        for label, spec in zip(self.config.agents or [""] * len(specs), specs, strict=True):
            by_agent.setdefault(label, []).append(spec)
        make = algorithm_named(self.config.algo)
        agents = [make(self.config, agent_specs, self.reducer, device) for agent_specs in by_agent.values()]
        return agents, [body for agent in agents for body in agent.bodies]

    def share_rescalings(self, from_learners: bool) -> None:
        """Brings the observations' offsets from the bodies to the learners, or back, where those are others."""

    def host(self, hosting: Hosting, factories: Mapping[str, EnvFactory]) -> None:
        """Makes this rank's shards and their envs."""
        self.hosting = hosting
        for agent in self.agents:
            for body in agent.bodies:
                agent.host(body, hosting.shards_of(self.reducer.world.rank), factories[body.name])

    def start(self) -> None:
        for body in self.bodies:
            for group in body.groups:
                group.start()

    def close(self) -> None:
        for body in self.bodies:
            body.close()

    def iterate(self, progress: float) -> tuple[list[Rollout], float]:
        """Collective. Collects and learns. Returns the new rollouts, and the seconds that went into collecting."""
        if self.config.overlap:
            return self._overlapped(progress)
        began, collected = time.perf_counter(), self._collect()
        seconds = time.perf_counter() - began
        self._learn(collected, progress)
        return [rollout for by_shard in collected.values() for rollout in by_shard], seconds

    def _collect(self) -> Collected:
        return dict(pair for agent in self.agents for pair in zip(agent.bodies, agent.collect(), strict=True))

    def _learn(self, collected: Collected, progress: float) -> None:
        for agent in self.agents:
            agent.iterate([collected[body] for body in agent.bodies], progress)

    def _overlapped(self, progress: float) -> tuple[list[Rollout], float]:
        """Learns from the last iteration's rollouts, and steps the envs whenever it would wait for a rank or a GPU."""
        for body in self.bodies:
            body.update_acting_model()
        # A simulator on the GPU may have streams of its own, which keep in step only with the main one.
        has_tensor_envs = any(isinstance(body.groups[0].env.simulator, TensorAdapter) for body in self.bodies)
        collectors = (collector for body in self.bodies for collector in body.collectors())
        collecting = Interleaved(collectors, nullcontext if has_tensor_envs else self.side_stream)
        with self.side_stream.forked():
            with self.reducer.world.meanwhile(collecting.advance):
                waiting = {
                    body: [r for shard in body.shards if (r := shard.waiting_rollout)] for body in self.bodies
                }
                if all(waiting.values()):
                    self._learn(waiting, progress)
            rollouts = collecting.finish()
        shards = (shard for body in self.bodies for shard in body.shards)
        for shard, rollout in zip(shards, rollouts, strict=True):
            shard.waiting_rollout = rollout
        return rollouts, collecting.seconds

    def rows(self) -> dict[str, Row]:
        """Collective. Each body's metrics since the last call."""
        return {
            body.name: self._summary(body) | agent.metrics(body)
            for agent in self.agents
            for body in agent.bodies
        }

    def _summary(self, body: Body) -> Row:
        return self._summarizers[body]([shard.metrics for shard in body.shards])

    def is_finite(self) -> bool:
        return all(t.isfinite().all() for body in self.bodies for t in body.model.state_dict().values())

    def sha256(self) -> str:
        hashes = [digest for agent in self.agents for digest in agent.sha256s()]
        return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()

    def state_dict(self) -> list[dict[str, Any]]:
        return [agent.state_dict() for agent in self.agents]

    def load_state_dict(self, state: Sequence[dict[str, Any]]) -> None:
        for agent, agent_state in zip(self.agents, state, strict=True):
            agent.load_state_dict(agent_state)
