"""The policy of one group of agents, out of the saved policy of them all."""

from typing import Any

from dppo.config.schema import stored_config
from dppo.spaces.agents import groups_of
from dppo.spaces.interface import Interface


def group_states(joint: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By the groups' names, what an ordinary `Policy` is made from. It is empty unless the env has several agents."""
    if "agent_groups" not in joint["interface"]:
        return {}
    config, states = stored_config(joint["config"]), {}
    for index, group in enumerate(groups_of(Interface.from_description(joint["interface"], config), config)):
        prefix = f"members.{index}."
        weights = {
            key.removeprefix(prefix): value for key, value in joint["model"].items() if key.startswith(prefix)
        }
        of_group = {"interface": group.interface.describe(), "model": weights, "model_class": "ActorCritic"}
        states[group.name] = joint | of_group | {"body": group.name}
    return states
