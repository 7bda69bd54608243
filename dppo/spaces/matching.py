"""Holds a policy against an env by the names of what it sees and drives. Equal sizes prove nothing."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from dppo.spaces import tree
from dppo.spaces.interface import Interface

_Lists = dict[str, list[str]]


def misfit(
    trained: Interface, now: Interface, by_position: bool = True, with_observations: bool = True
) -> str | None:
    """The first thing that would mean something else to the policy, in words.

    A whole policy finds the parts of a Dict by their keys, and only bare weights go `by_position`.
    """
    before, after = (_names(interface, by_position, with_observations) for interface in (trained, now))
    for what in (what for what in before if what in after and before[what] != after[what]):
        old, new = before[what], after[what]
        place = next(i for i, (a, b) in enumerate(zip_longest(old, new)) if a != b)
        was, is_now = (names[place] if place < len(names) else "missing" for names in (old, new))
        how = "are in another order" if sorted(old) == sorted(new) else "differ"
        return f"the {what} {how}: number {place + 1} was {was} in its training, and is {is_now} here"
    return None


def changed_motors(trained: dict[str, Any] | None, now: dict[str, Any] | None) -> list[str]:
    """The lists of numbers in a robot's description that give an action another effect."""
    keys = ("default_pose", "action_scale", "kp", "kd")
    return [key for key in keys if trained and now and trained[key] != now[key]]


def _names(interface: Interface, by_position: bool, with_observations: bool) -> _Lists:
    arrange: Any = list if by_position else sorted
    names = dict(interface.part_names or {})
    # Masks, and the number by which a shared policy knows its agent, go by position.
    joint_actions: Any = interface.actions.space
    names["agents"] = list(joint_actions.spaces if interface.agent_groups else interface.agents)
    names["parts of the action"] = arrange(_label(leaf.path) for leaf in interface.actions.leaves)
    if robot := interface.robot:
        pairs = zip(robot["joint_names"], robot["actuator_names"], strict=True)
        names["driven joints"] = [joint or actuator for joint, actuator in pairs]
        if with_observations:  # a task's terms say what its vector holds, be it alone or under a key
            names |= _terms(robot)
    elif with_observations:
        parts = (part for field in interface.observations.actor_fields.values() for part in field.parts)
        names["parts of the observation"] = arrange(_label(part.path) for part in parts)
    return names


def _terms(robot: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    terms = [term for group in robot["observations"].values() for term in group]
    labels = ["{name} ({history} x {size}, scale {scale:g})".format_map(term) for term in terms]
    yield "observation terms", labels
    for term in terms:
        for key, value in term["params"].items():
            if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
                yield f"{key} of the observation {term['name']}", value


def _label(path: tree.Path) -> str:
    return repr(tree.path_name(path)) if path else "the whole"
