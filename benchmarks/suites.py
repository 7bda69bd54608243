"""The learning benchmarks: what is trained, on which seeds, and the figure that it should reach.

Options left out come from the presets.
"""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Case:
    name: str
    env: str | tuple[str, ...]
    options: dict[str, Any] = field(default_factory=dict)
    goal: str = ""
    seeds: tuple[int, ...] = (1, 2, 3)
    episodes: int = 100
    solved: float | None = None
    """The return at which a seed counts as solved."""


NO_VELOCITIES = "benchmarks/tasks.py:cartpole_without_velocities"
PIXELS = "benchmarks/tasks.py:minigrid_pixels"
FOUR_ROOMS = "benchmarks/tasks.py:FourRooms"
MAZE = "benchmarks/tasks.py:Maze"
MODULES = ("icm", "micm", "disagreement", "rnd", "ndigo")
SPARSE_TASKS = {"FrozenLake 10x10": ("benchmarks/tasks.py:large_frozen_lake", 0.9)}
DELIBERATION_COSTS = (0, 0.01, 0.03, 0.1)
OPTION_CRITIC = {"algo": "option-critic"}
FIVE_SEEDS = (1, 2, 3, 4, 5)
LIMIT = {"cost_limit": 25}
CLASSICS = {"CartPole-v1": "475", "Acrobot-v1": "-90", "MountainCar-v0": "-115"}
PAIR = ("CartPole-v1", "Acrobot-v1")
UNEQUAL_PAIR = ("CartPole-v1", "benchmarks/tasks.py:acrobot_times_1000")

SUITES: dict[str, list[Case]] = {
    "ppo": [Case("HalfCheetah", "HalfCheetah-v5", {"steps": 1_000_000}, "4,000", episodes=20)],
    "spaces": [
        Case("CartPole without velocities, GRU", NO_VELOCITIES, {"memory": "gru"}, "475"),
        Case("CartPole without velocities, no memory", NO_VELOCITIES, {}, "below 475"),
        Case("FrozenLake", "FrozenLake-v1", {}, "0.70", seeds=(11, 12, 13), episodes=1000),
        Case("Taxi", "Taxi-v4", {}, "optimum 7.9", episodes=1000),
        Case(
            "MiniGrid Empty-Random-6x6 from pixels",
            PIXELS,
            {"env_kwargs": "id=MiniGrid-Empty-Random-6x6-v0"},
            "0.9",
        ),
    ],
    "constraints": [
        Case("HalfCheetah", "HalfCheetah-v5", LIMIT, "2,800", (21, 22, 23), episodes=50),
        Case("Walker2d", "Walker2d-v5", LIMIT, "2,200", (21, 22, 23), episodes=30),
        Case("Hopper", "Hopper-v5", LIMIT, "1,600", (21, 22, 23), episodes=30),
    ],
    "controllers": [
        Case(name, "HalfCheetah-v5", LIMIT | {"steps": 800_000, "multiplier": name.lower()}, episodes=20)
        for name in ("PID", "Lagrangian")
    ],
    "curiosity": [
        Case(f"{task}, {module or 'PPO alone'}", env, {"curiosity": module}, "", FIVE_SEEDS, 20, solved)
        for task, (env, solved) in SPARSE_TASKS.items()
        for module in (None, *MODULES)
    ],
    "coverage": [
        Case("Random policy", MAZE, {"lr": 0, "epochs": 1}, "", FIVE_SEEDS, episodes=0),
        Case(
            "RND alone", MAZE, {"curiosity": "rnd", "task_weight": 0}, "twice random", FIVE_SEEDS, episodes=0
        ),
    ],
    "algorithms": [
        Case("CartPole, REINFORCE", "CartPole-v1", {"algo": "reinforce", "critic": False}, "475"),
        Case("CartPole, REINFORCE with baseline", "CartPole-v1", {"algo": "reinforce"}, "475"),
        Case("CartPole, A2C", "CartPole-v1", {"algo": "a2c"}, "475"),
        Case("CartPole, A3C", "CartPole-v1", {"algo": "a3c"}, "475"),
        Case("HalfCheetah, A2C", "HalfCheetah-v5", {"algo": "a2c"}, "1,830", episodes=20),
        Case("Hopper, A2C", "Hopper-v5", {"algo": "a2c"}, "1,253", episodes=20),
    ],
    "values": [
        *(
            Case(f"{env}, {algo}", env, {"algo": algo}, goal)
            for env, goal in CLASSICS.items()
            for algo in ("dqn", "double-dqn")
        ),
        Case("CartPole-v1, sarsa", "CartPole-v1", {"algo": "sarsa"}, "430"),
        Case("CliffWalking-v1, dqn", "CliffWalking-v1", {"algo": "dqn"}, "the edge, -13", episodes=1),
        Case(
            "CliffWalking-v1, sarsa",
            "CliffWalking-v1",
            {"algo": "sarsa"},
            "a safe path, -15 or -17",
            episodes=1,
        ),
    ],
    "bodies": [
        Case("DQN, heads", PAIR, {"algo": "dqn"}, "475 and -100"),
        Case("DQN, concat", PAIR, {"algo": "dqn", "multi_task": "concat"}, "475 and -100"),
        Case(
            "PPO, rewards 1 : 1,000, PopArt",
            UNEQUAL_PAIR,
            {"popart": True, "steps": 300_000},
            "475 and -100,000",
        ),
        Case("PPO, rewards 1 : 1,000, no scaler", UNEQUAL_PAIR, {"reward_scaler": "none", "steps": 300_000}),
    ],
    "options": [
        *(
            Case(
                f"Four rooms, cost {cost}",
                FOUR_ROOMS,
                OPTION_CRITIC | {"deliberation_cost": cost},
                episodes=500,
            )
            for cost in DELIBERATION_COSTS
        ),
        Case("Hopper", "Hopper-v5", OPTION_CRITIC, "1,500", episodes=20),
    ],
}
