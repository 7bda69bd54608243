"""The joint observation and action of an env with several agents, and each group's part of them.

    observations   each agent's own; blank while it is absent
    state          the env's state(), for the critics
    present        in its place if the env has none: which of the observations are those of living agents
    outcome        a row for each of ACTED, ACTS, TERMINATED and REWARD, with a column for each agent

So the env steps, replays and resumes as any other does, and a rollout of it holds all that each agent learns from.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces

from dppo.config import Config
from dppo.spaces import tree
from dppo.spaces.actions import ActionLayout
from dppo.spaces.interface import Interface
from dppo.spaces.observations import Place

OBSERVATIONS, STATE, PRESENT, OUTCOME = "observations", "state", "present", "outcome"
ACTED, ACTS, TERMINATED, REWARD = range(4)
"""Whether an agent acted in the step that led here, whether it acts next, and how that step went for it."""
OBSERVATION, AGENT = "observation", "agent"
"""The parts of what a group's policy sees. `agent` is the agent's place in a group of several."""


@dataclass(frozen=True)
class AgentGroup:
    """Agents that share a policy. The arrays have a row for each of them."""

    name: str
    interface: Interface
    places: dict[tree.Path, list[Place]]
    """For each part of its observation but `agent`: where each agent's lies in the joint one."""
    sources: dict[tree.Path, list[tree.Path]]
    """The same as paths."""
    outcome_columns: np.ndarray
    """`[agents, 4]`, in the joint observation's vector."""
    action_columns: np.ndarray
    mask_columns: np.ndarray

    @property
    def size(self) -> int:
        return len(self.interface.agents)


def groups_of(joint: Interface, config: Config) -> list[AgentGroup]:
    assert joint.agent_groups
    action_spaces: Any = joint.actions.space
    layouts = {agent: ActionLayout(space) for agent, space in action_spaces.items()}
    numbers = _columns({agent: layout.continuous for agent, layout in layouts.items()})
    choices = _columns({agent: len(layout.categories) for agent, layout in layouts.items()})
    masks = _columns({agent: sum(layout.categories) for agent, layout in layouts.items()})
    place_of: Any = cache(joint.observations.place_of)
    outcome = np.r_[place_of((OUTCOME,)).columns].reshape(4, -1).T
    groups = []
    for name, agents in joint.agent_groups.items():
        interface = _interface_of(agents, joint, config)
        paths = (part.path for field in interface.observations.fields.values() for part in field.parts)
        sources = {
            path: [_source(path, agent, joint) for agent in agents] for path in paths if path != (AGENT,)
        }
        groups.append(
            AgentGroup(
                name,
                interface,
                {path: [*map(place_of, of_agents)] for path, of_agents in sources.items()},
                sources,
                outcome[[list(layouts).index(agent) for agent in agents]],
                np.array(
                    [[*numbers[agent], *(joint.actions.continuous + choices[agent])] for agent in agents]
                ),
                np.array([masks[agent] for agent in agents]),
            )
        )
    give_rescalings(joint, groups)
    return groups


def give_rescalings(joint: Interface, groups: list[AgentGroup]) -> None:
    """A policy must see all its agents in the same units, so they take the first one's offsets."""
    rescalings = joint.observations.rescalings
    rescalings.pop((OUTCOME,), None)
    for _, _, sources in _parts(groups):
        if found := next((rescalings[source] for source in sources if source in rescalings), None):
            rescalings.update(dict.fromkeys(sources, found))
    for group in groups:
        pairs = ((path, sources[0]) for path, sources in group.sources.items())
        group.interface.observations.rescalings = {
            path: rescalings[source] for path, source in pairs if source in rescalings
        }


def take_rescalings(joint: Interface, groups: list[AgentGroup]) -> None:
    """The other way, once the groups have been loaded."""
    joint.observations.rescalings = {
        source: group.interface.observations.rescalings[path]
        for group, path, sources in _parts(groups)
        if path in group.interface.observations.rescalings
        for source in sources
    }


def mask_of(observation: Any, info: Any, key: str) -> Any:
    """PettingZoo's envs put it in either. None if there is none."""
    holders = (holder for holder in (info, observation) if isinstance(holder, dict))
    return next((holder[key] for holder in holders if key in holder), None)


def is_blank(interface: Interface, raw: Any, path: tree.Path) -> bool:
    """Whether this part of the observation of a batch of one env is an absent agent's."""
    if not interface.agent_groups or path[0] != OBSERVATIONS:
        return False
    actions: Any = interface.actions.space
    return not tree.pick(raw, (OUTCOME,))[0][ACTS, list(actions.spaces).index(path[1])]


def _parts(groups: list[AgentGroup]) -> Iterator[tuple[AgentGroup, tree.Path, list[tree.Path]]]:
    return ((group, path, sources) for group in groups for path, sources in group.sources.items())


def _columns(widths: dict[str, int]) -> dict[str, np.ndarray]:
    ends = np.cumsum(list(widths.values()))
    return {
        agent: np.arange(end - width, end) for (agent, width), end in zip(widths.items(), ends, strict=True)
    }


def _interface_of(agents: list[str], joint: Interface, config: Config) -> Interface:
    whole: Any = joint.observations.space
    parts = {OBSERVATION: whole[OBSERVATIONS][agents[0]]}
    if len(agents) > 1:
        parts[AGENT] = spaces.Discrete(len(agents))
    if STATE in whole.spaces:
        parts[STATE] = whole[STATE]
    elif PRESENT in whole.spaces:
        parts[STATE] = spaces.Dict([(key, whole[key]) for key in (OBSERVATIONS, PRESENT)])
    action_space = tree.pick(joint.actions.space, (agents[0],))
    mask_key = joint.mask_key if ActionLayout(action_space).categories else None
    critic_keys = [STATE] * (STATE in parts)
    interface = Interface.of(spaces.Dict([*parts.items()]), action_space, mask_key, config, critic_keys)
    return replace(interface, agents=tuple(agents), code=joint.code)


def _source(path: tree.Path, agent: str, joint: Interface) -> tree.Path:
    if path[0] == OBSERVATION:
        return (OBSERVATIONS, agent, *path[1:])
    whole: Any = joint.observations.space
    return path if STATE in whole.spaces else path[1:]
