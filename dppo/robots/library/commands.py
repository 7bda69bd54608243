"""Command terms, each `[B, K]`."""

import math

from dppo.errors import InputError
from dppo.robots.physics import quaternions
from dppo.robots.terms import bounds
from dppo.robots.terms.parameters import Chance, NotNegative, Numbers, Points
from dppo.robots.terms.state import Array, SimState

Range = tuple[float, float]


def velocity(
    sim: SimState,
    forward: Range = (-1.0, 1.0),
    sideways: Range = (-0.5, 0.5),
    yaw: Range = (-1.0, 1.0),
    standing: Chance = 0.0,
) -> Array:
    """Uniform velocities forward, to the left and around z. With the chance `standing`, all are zero."""
    low, high = zip(bounds(forward, "forward"), bounds(sideways, "sideways"), bounds(yaw, "yaw"), strict=True)
    values = uniform(sim, low, high)
    return values * (sim.uniform() >= standing) if standing else values


def heading(
    sim: SimState, forward: Range = (0.0, 1.0), stiffness: float = 0.5, most: NotNegative = 1.0
) -> Array:
    """For `every="step"`: velocities that turn the robot towards a heading. Both it and the speed last an episode."""
    speed, wanted = (
        sim.uniform(*limits, per_episode=True) for limits in (bounds(forward, "forward"), (-math.pi, math.pi))
    )
    error = (wanted - quaternions.yaw(sim.base_orientation)[:, None] + math.pi) % math.tau - math.pi
    return sim.xp.concat([speed, 0 * speed, sim.xp.clip(stiffness * error, -most, most)], axis=1)


def uniform(sim: SimState, low: Numbers, high: Numbers) -> Array:
    """A point of the box between two corners."""
    if len(low) != len(high):
        raise InputError(f"low has {len(low)} numbers, and high has {len(high)}")
    return sim.uniform(sim.xp.asarray(low), sim.xp.asarray(high), len(low))


def choice(sim: SimState, points: Points) -> Array:
    """One of the rows of `points`."""
    rows = sim.xp.astype(sim.uniform(0, len(points))[:, 0], sim.xp.int64)
    return sim.xp.asarray(points)[rows]
