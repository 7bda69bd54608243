"""Terms for an arm and a loose object. `name` is the object's body, and `site` the point between the fingers."""

from collections.abc import Sequence

from dppo.robots.terms.parameters import NotNegative, Positive
from dppo.robots.terms.state import Array, SimState

Sides = Sequence[Sequence[str]]


def offset_to_object(sim: SimState, site: str, name: str) -> Array:
    """`[B, 3]`: the vector from the site to the object."""
    return sim.once(
        ("to object", site, name), lambda: (sim.position("body", name) - sim.position("site", site))[:, 0]
    )


def object_to_target(sim: SimState, name: str, command: str = "target") -> Array:
    """`[B, 3]`: the vector from the object to a commanded point."""
    return sim.command(command, least=3) - sim.position("body", name)[:, 0]


def grasped(sim: SimState, site: str, name: str, sides: Sides, near: NotNegative) -> Array:
    """1 while the object is `near` the site and each of the `sides`, which are lists of bodies, touches it."""

    def by_all() -> Array:
        held = _length(sim, offset_to_object(sim, site, name)) < near
        for side in sides:
            held = held & sim.touching("body", side, other=name).any(-1)
        return held

    return sim.once(("grasped", site, name, str(sides), near), by_all)


def near_object(sim: SimState, site: str, name: str, width: Positive) -> Array:
    """1 / (1 + the distance from the site to the object / width)"""
    return 1 / (1 + _length(sim, offset_to_object(sim, site, name)) / width)


def squeeze_when_near(sim: SimState, site: str, name: str, near: NotNegative, action: int = -1) -> Array:
    """How far the action asks the gripper to close, from 0 to 1. It is negative unless the object is `near`."""
    is_near = _length(sim, offset_to_object(sim, site, name)) < near
    return (sim.action[:, action] + 1) * (is_near - 0.5)


def lifted(
    sim: SimState, site: str, name: str, sides: Sides, near: NotNegative, rest: float, height: Positive
) -> Array:
    """While the object is grasped, the share of `height` by which it is above its height at `rest`, up to 1."""
    share = sim.xp.clip((sim.position("body", name)[:, 0, 2] - rest) / height, 0.0, 1.0)
    return grasped(sim, site, name, sides, near) * share


def too_low(sim: SimState, site: str, height: Positive) -> Array:
    """From 0 with the site at `height`, to 1 with it a quarter of that lower, where the fingers meet the floor."""
    return sim.xp.clip(4 - 4 * sim.position("site", site)[:, 0, 2] / height, 0.0, 1.0)


def brought(
    sim: SimState,
    site: str,
    name: str,
    sides: Sides,
    near: NotNegative,
    width: Positive,
    command: str = "target",
) -> Array:
    """While the object is grasped, 1 / (1 + its distance from the commanded point / width)."""
    distance = _length(sim, object_to_target(sim, name, command))
    return grasped(sim, site, name, sides, near) / (1 + distance / width)


def object_at_target(sim: SimState, name: str, tolerance: NotNegative, command: str = "target") -> Array:
    """1 while the object is within `tolerance` of the commanded point."""
    return _length(sim, object_to_target(sim, name, command)) <= tolerance


def hand_tilt(sim: SimState, site: str) -> Array:
    """0 while the site's z axis points down, and 2 while it points up."""
    return 1 + sim.rotation("site", site)[:, 0, 2, 2]


def object_lost(sim: SimState, site: str, name: str, distance: NotNegative) -> Array:
    """Whether the object is further than `distance` from the site."""
    return _length(sim, offset_to_object(sim, site, name)) > distance


def _length(sim: SimState, vectors: Array) -> Array:
    return sim.xp.sqrt((vectors * vectors).sum(-1))
