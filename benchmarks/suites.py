"""The learning benchmarks: what is trained, on which seeds, and the figure that it should reach.

Options left out come from the presets. No seed here was used to tune them.
"""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Case:
    name: str
    env: str
    options: dict[str, Any] = field(default_factory=dict)
    goal: str = ""
    seeds: tuple[int, ...] = (1, 2, 3)
    episodes: int = 100


NO_VELOCITIES = "benchmarks/tasks.py:cartpole_without_velocities"
PIXELS = "benchmarks/tasks.py:minigrid_pixels"
LIMIT = {"cost_limit": 25}

SUITES: dict[str, list[Case]] = {
    "ppo": [Case("HalfCheetah", "HalfCheetah-v5", {"steps": 1_000_000}, "4,000", episodes=20)],
    "spaces": [
        Case("CartPole without velocities, GRU", NO_VELOCITIES, {"memory": "gru"}, "475"),
        Case("CartPole without velocities, no memory", NO_VELOCITIES, {}, "below 475"),
        Case("FrozenLake", "FrozenLake-v1", {}, "0.70", episodes=1000),
        Case("Taxi", "Taxi-v4", {}, "optimum 7.9", episodes=1000),
        Case(
            "MiniGrid Empty-Random-6x6 from pixels",
            PIXELS,
            {"env_kwargs": "id=MiniGrid-Empty-Random-6x6-v0"},
            "0.9",
        ),
    ],
    "constraints": [
        Case("HalfCheetah, PID", "HalfCheetah-v5", LIMIT, "2,800", episodes=30),
        Case("HalfCheetah, Lagrangian", "HalfCheetah-v5", LIMIT | {"multiplier": "lagrangian"}, episodes=30),
        Case("Walker2d, PID", "Walker2d-v5", LIMIT, "2,200", episodes=30),
        Case("Hopper, PID", "Hopper-v5", LIMIT, "1,600", episodes=30),
    ],
}
