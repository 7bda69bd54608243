"""Termination terms, each bool `[B]`."""

import math

from dppo.robots.model.names import Names
from dppo.robots.terms.parameters import Angle, NotNegative
from dppo.robots.terms.state import Array, SimState


def fell(sim: SimState, min_height: float = 0.0, max_tilt: Angle = 1.0) -> Array:
    """Whether the base is lower than `min_height` above the ground, or leans by more than `max_tilt` rad."""
    return (sim.base_rotation[:, 2, 2] < math.cos(max_tilt)) | (sim.base_height < min_height)


def touched(sim: SimState, names: Names, kind: str = "body") -> Array:
    """Whether any of these bodies or geoms touches something."""
    return sim.touching(kind, names).any(-1)


def out_of_bounds(sim: SimState, distance: NotNegative) -> Array:
    """Whether the base is further than `distance` from the origin along x or y."""
    return (abs(sim.base_position[:, :2]) > distance).any(-1)
