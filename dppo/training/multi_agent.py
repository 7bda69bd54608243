"""A run on an env with several agents. One body plays the env, and each group of agents is a body that learns."""

from collections.abc import Mapping, Sequence
from typing import Any

from dppo.algorithms import algorithm_named
from dppo.algorithms.base import Algorithm
from dppo.algorithms.body import Body, BodySpec
from dppo.config import Config
from dppo.envs.factory import EnvFactory
from dppo.nets.compiled import compile_model
from dppo.nets.joint import JointModel
from dppo.parallel.hosting import Hosting
from dppo.parallel.reductions import Reducer
from dppo.parallel.statistics import Row
from dppo.rollout.agent_rollouts import rollouts_by_group
from dppo.rollout.shard import Shard
from dppo.spaces.agents import give_rescalings, groups_of, take_rescalings
from dppo.training.team import Collected, Team
from dppo.training.team_costs import add_later_costs


def make_team(config: Config, specs: Sequence[BodySpec], reducer: Reducer, device: str) -> Team:
    return (MultiAgentTeam if specs[0].interface.agent_groups else Team)(config, specs, reducer, device)


class MultiAgentTeam(Team):
    def _assemble(self, specs: Sequence[BodySpec], device: str) -> tuple[list[Algorithm], list[Body]]:
        (spec,), make = specs, algorithm_named(self.config.algo)
        self.agent_groups, agents = groups_of(spec.interface, spec.config), []
        for index, group in enumerate(self.agent_groups):
            config = spec.config.replace(seed=spec.config.seed_of_body(index))
            agents.append(make(config, [BodySpec(group.name, config, group.interface)], self.reducer, device))
        learners = [agent.bodies[0] for agent in agents]
        self.model = JointModel(spec.interface, spec.config, {}, [body.model for body in learners])
        acting = JointModel(spec.interface, spec.config, {}, [body.acting_model for body in learners])
        for model in (self.model, acting):
            model.place_on(agents[0].storage)
        if agents[0].uses_kernels:
            acting.compiled = compile_model(acting, spec.interface)
        return agents, [Body(*spec, self.model, learners[0].streams, acting)]

    def host(self, hosting: Hosting, factories: Mapping[str, EnvFactory]) -> None:
        self.hosting, (body,) = hosting, self.bodies
        body.shards = [
            Shard(index, body.config, body.model) for index in hosting.shards_of(self.reducer.world.rank)
        ]
        for shard in body.shards:
            for learner, group in zip(self.learners, self.agent_groups, strict=True):
                shard.members[group.name] = Shard(shard.index, learner.config, learner.model, group.size)
        body.open(factories[body.name])

    def share_rescalings(self, from_learners: bool) -> None:
        (take_rescalings if from_learners else give_rescalings)(self.bodies[0].interface, self.agent_groups)

    def rows(self) -> dict[str, Row]:
        """A lone group's metrics have no prefix, as those of a lone body have none."""
        self._give_shards()
        rows = super().rows()
        of_env, first = self._summary(self.bodies[0]), next(iter(rows.values()))
        if len(rows) == 1:
            return {"": of_env | first}
        names = (
            f"{cost}/{key}"
            for cost in self.config.cost_names
            for key in ("limit", "multiplier", "ema", "target")
        )
        return {"": of_env | {name: first[name] for name in names if name in first}} | rows

    def load_state_dict(self, state: Sequence[dict[str, Any]]) -> None:
        super().load_state_dict(state)
        self.share_rescalings(from_learners=True)

    def _collect(self) -> Collected:
        return {body: body.collect() for body in self.bodies}

    def _learn(self, collected: Collected, progress: float) -> None:
        self._give_shards()
        by_shard = [rollouts_by_group(rollout, self.model) for rollout in collected[self.bodies[0]]]
        for shard, rollouts in enumerate(by_shard):
            add_later_costs(self.agent_groups, self.learners, rollouts, shard)
        super()._learn(dict(zip(self.learners, zip(*by_shard, strict=True), strict=True)), progress)

    def _give_shards(self) -> None:
        """They move between ranks with those of the env."""
        for learner in self.learners:
            learner.shards = [shard.members[learner.name] for shard in self.bodies[0].shards]
