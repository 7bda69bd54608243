"""The trained policies of an env with several agents, behind PettingZoo's dicts."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from dppo.errors import InputError, suggest
from dppo.policy.groups import group_states
from dppo.policy.policy import Policy
from dppo.spaces.agents import AGENT, OBSERVATION, mask_of


class MultiAgentPolicy(Policy):
    """Observations, infos and actions are dicts by agent. An agent that a call leaves out loses its memory."""

    def __init__(self, state: dict[str, Any], encoder: str | type | None = None) -> None:
        super().__init__(state, encoder)
        self.groups = {name: Policy(of_group, encoder) for name, of_group in group_states(state).items()}
        """Each group's own policy, by its name."""
        self._group_of = {agent: group for group in self.groups.values() for agent in group.interface.agents}
        self.observation_space = self.observation_space["observations"]  # type: ignore[index]

    def reset(self, seed: int | None = None) -> None:
        super().reset(seed)
        self._players: dict[Any, Policy] = {}

    def act(self, obs: Any, info: Any = None, *, greedy: bool | None = None) -> dict[Any, Any]:
        """An action for each agent in `obs`. `info` is needed if it holds action masks."""
        turns = list(self._turns(obs, info))
        self._players = {agent: player for agent, player, *_ in turns}
        return {agent: player.act(*seen, greedy=greedy) for agent, player, *seen in turns}

    def probabilities(self, obs: Any, info: Any = None) -> dict[Any, Any]:
        return {agent: player.probabilities(*seen) for agent, player, *seen in self._turns(obs, info)}

    def value(self, obs: Any, stream: str = "reward") -> float:
        raise InputError(
            f"each group has critics of its own: ask policy.groups[NAME], of {', '.join(self.groups)}"
        )

    def _turns(
        self, observations: Any, infos: Any
    ) -> Iterator[tuple[Any, Policy, dict[str, Any], dict[str, Any]]]:
        """Each agent, its player, and its observation and info as that takes them."""
        if not isinstance(observations, Mapping):
            raise InputError(
                f"this policy takes a dict of observations by agent, of {', '.join(self._group_of)}"
            )
        for agent, obs in observations.items():
            if not (group := self._group_of.get(str(agent))):
                raise InputError(f"the policy plays no agent {agent!r}.{suggest(str(agent), self._group_of)}")
            if not (player := self._players.get(agent)):
                (player := copy.copy(group)).reset()
            player._rng, info = self._rng, {}
            if key := group.interface.mask_key:
                if (mask := mask_of(obs, (infos or {}).get(agent), key)) is not None:
                    info = {key: mask}
                elif infos is not None:
                    info = group.with_open_mask({})
            yield agent, player, {OBSERVATION: obs, AGENT: group.interface.agents.index(str(agent))}, info
