"""Which of an env's agents share a policy."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from dppo.config.bodies import plain_name
from dppo.errors import InputError, suggest

SEPARATE = "separate"
Groups = dict[str, list[str]]
"""By a group's name, its agents in the env's order."""


def group_agents(spaces: Mapping[str, object], wanted: Sequence[str]) -> Groups:
    """`spaces` holds each agent's, and `wanted` is --agent-groups. Agents that it leaves out go by their spaces."""
    groups = _named_groups(list(spaces), [entry for entry in wanted if entry != SEPARATE])
    for name, (first, *others) in groups.items():
        for other in (agent for agent in others if spaces[agent] != spaces[first]):
            raise InputError(
                f"--agent-groups {name}: {first} and {other} can't share a policy, since their spaces differ: "
                f"{spaces[first]} and {spaces[other]}"
            )
    named, unnamed = {agent for agents in groups.values() for agent in agents}, list[list[str]]()
    for agent in (agent for agent in spaces if agent not in named):
        alike = next((agents for agents in unnamed if spaces[agents[0]] == spaces[agent]), None)
        if alike is None or SEPARATE in wanted:
            unnamed.append([agent])
        else:
            alike.append(agent)
    stems = [_stem(agents) for agents in unnamed]
    uses = Counter([*stems, *groups])
    for agents, stem in zip(unnamed, stems, strict=True):
        name = stem if stem and uses[stem] == 1 else plain_name(agents[0])
        while name.lower() in map(str.lower, groups):  # each may become a file's name
            name += "_"
        groups[name] = agents
    return groups


def _named_groups(agents: list[str], entries: Sequence[str]) -> Groups:
    groups: Groups = {}
    for entry in entries:
        name, _, patterns = entry.partition("=")
        if not (patterns and re.fullmatch(r"\w[\w.-]*", name)) or name.lower() in map(str.lower, groups):
            raise InputError(
                f"--agent-groups takes {SEPARATE}, or NAME=AGENT+AGENT for each group, and has {entry!r}. An agent "
                "may hold a *, and each name must be its own, and made of letters, digits, - . and _"
            )
        chosen: set[str] = set()
        for pattern in patterns.split("+"):
            if not (found := {agent for agent in agents if agent == pattern or fnmatchcase(agent, pattern)}):
                raise InputError(
                    f"--agent-groups {name}: the env has no agent {pattern!r}.{suggest(pattern, agents)} "
                    f"It has {', '.join(agents)}."
                )
            chosen |= found
        for other, members in groups.items():
            if twice := chosen.intersection(members):
                raise InputError(f"--agent-groups puts {min(twice)} in both {other} and {name}")
        groups[name] = [agent for agent in agents if agent in chosen]
    return groups


def _stem(agents: Sequence[str]) -> str:
    """`red` for red_0 and red_1, and `agents` for those that have none in common."""
    stems = {plain_name(re.sub(r"[_ -]?\d+$", "", agent)) for agent in agents}
    return (stems.pop() if len(stems) == 1 else "") or "agents" * (len(agents) > 1)
