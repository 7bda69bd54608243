"""The learning benchmarks: what is trained, on which seeds, and a figure to compare it with.

Options left out come from the presets. LunarLander needs `pip install box2d`, and PointMaze `gymnasium-robotics`.
FetchReach also needs MuJoCo 3.3, as in the venv that `python -m benchmarks.env_suites fetch` makes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dppo.config.algorithms import GENERAL, preset_tables


@dataclass(frozen=True)
class Case:
    name: str
    env: str | tuple[str, ...]
    options: dict[str, Any] = field(default_factory=dict)
    reference: str = ""
    """A published score, or the env's own threshold."""
    seeds: tuple[int, ...] = (81, 82, 83)
    episodes: int = 100
    solved: float | None = None
    """The return at which a seed counts as solved."""


NO_VELOCITIES = "benchmarks/tasks.py:cartpole_without_velocities"
PIXELS = "benchmarks/tasks.py:minigrid_pixels"
FOUR_ROOMS = "benchmarks/tasks.py:FourRooms"
MAZE = "benchmarks/tasks.py:Maze"
DELIBERATION_COSTS = (0, 0.01, 0.03, 0.1)
ONE_SHARD = {"shards": 1}  # quicker on one core, for a network that runs in torch
OPTION_CRITIC = {"algo": "option-critic"} | ONE_SHARD
FIVE_SEEDS = (81, 82, 83, 84, 85)
TWO_SEEDS = (81, 82)
LIMIT = {"cost_limit": 25}
CLASSICS = {"CartPole-v1": "500 for DQN", "Acrobot-v1": "-77 for DQN"}
PAIR = ("CartPole-v1", "Acrobot-v1")
UNEQUAL_PAIR = ("CartPole-v1", "benchmarks/tasks.py:acrobot_times_1000")
VAULT = "benchmarks/tasks.py:Vault"
ALL_THREE = {"memory": "gru", "cost_limit": 0.1, "curiosity": "rnd", "multiplier": "pid", "cost_margin": 0}

NEW_SEEDS = (31, 32, 33, 34, 35)
MILLION = {"steps": 1_000_000}
GENERAL_PRESET = {"preset": False} | preset_tables("ppo")[GENERAL]
"""Spelt out, for an env that has a preset of its own."""
UNTUNED = {
    "HalfCheetah-v5": "5,784",
    "Hopper-v5": "2,609",
    "Walker2d-v5": "3,589",
    "LunarLander-v3": "solved at 200",
}
"""With the best published scores of PPO."""
UNTUNED_SEEDS = {env: tuple(range(61, 71 if env in ("Hopper-v5", "Walker2d-v5") else 66)) for env in UNTUNED}
OTHER_BODIES = {"HumanoidStandup": 5, "Swimmer": 10, "Reacher": 100, "Pusher": 100}  # and their episodes
CLASSIC_CONTROL = {
    "CartPole-v1": "solved at 475",
    "Acrobot-v1": "solved at -100",
    "MountainCar-v0": "solved at -110",
    "MountainCarContinuous-v0": "solved at 90",
    "Pendulum-v1": "-172",
}
LATER_SEEDS = (51, 52, 53)
LAST_SEEDS = (71, 72, 73, 74, 75)
MODULES = ("icm", "micm", "disagreement", "rnd", "ndigo")
CAR = {"preset": False, "steps": 100_000, "curiosity_weight": 4, "curiosity_final_weight": 0}
SPARSE_TASKS = {
    "FrozenLake 10x10": ("benchmarks/tasks.py:large_frozen_lake", ONE_SHARD, 0.9, FIVE_SEEDS[:3], MODULES),
    "MountainCarContinuous": ("MountainCarContinuous-v0", CAR, 90, LAST_SEEDS, MODULES[:4]),
    "Tunnel": ("benchmarks/tasks.py:Tunnel", {}, 0.9, LAST_SEEDS, MODULES[4:]),
}
"""Each one's env, options, return that solves it, seeds and curiosity modules."""
REINFORCE = {"algo": "reinforce", "steps": 500_000}
CAR_SEEDS = (76, 77, 78, 79, 80)
SAC = {"algo": "sac"}
MAZE_OPTIONS = {"steps": 80_000, "gamma": 0.97, "n_steps": 1, "lr_schedule": "linear"}
GOAL_TASKS = {
    "Sparse Reach": ("Reach", {"env_kwargs": {"sparse": True}}),
    "PointMaze_UMaze-v3": ("PointMaze_UMaze-v3", MAZE_OPTIONS),
    "FetchReach-v4": ("FetchReach-v4", MAZE_OPTIONS | {"steps": 30_000, "gamma": 0.95, "warmup_steps": 1000}),
}
ABLATIONS = {
    "the general preset": {},
    "64x64 tanh without LayerNorm": {"hidden": [64, 64], "activation": "tanh", "layer_norm": False},
    "no PopArt": {"reward_scaler": "return"},
    "gamma 0.99": {"gamma": 0.99},
    "no staggering": {"stagger": False},
}


def _with_curiosity(options: Mapping[str, Any], module: str | None) -> dict[str, Any]:
    kept = {name: value for name, value in options.items() if module or not name.startswith("curiosity")}
    return kept | {"curiosity": module}


SUITES: dict[str, list[Case]] = {
    "ppo": [
        Case("Ant", "Ant-v5", MILLION, seeds=TWO_SEEDS, episodes=20),
        Case("InvertedPendulum", "InvertedPendulum-v5", {}, "solved at 950", NEW_SEEDS, 20),
        Case("InvertedDoublePendulum", "InvertedDoublePendulum-v5", {}, "solved at 9,100"),
        *(Case(name, f"{name}-v5", episodes=count) for name, count in OTHER_BODIES.items()),
    ],
    "classic": [
        Case(env, env, {}, score, NEW_SEEDS if env == "Pendulum-v1" else FIVE_SEEDS)
        for env, score in CLASSIC_CONTROL.items()
    ],
    "untuned": [
        Case(env, env, MILLION | GENERAL_PRESET, score, UNTUNED_SEEDS[env], 20)
        for env, score in UNTUNED.items()
    ],
    "large-batch": [
        Case(env, env, {"num_envs": 1024}, "", (111, 112, 113), episodes)
        for env, episodes in (("Hopper-v5", 20), ("Joystick", 100))
    ],
    "ablation": [
        Case(f"{env}, {name}", env, GENERAL_PRESET | {"steps": steps} | changes, "", LAST_SEEDS[:2], 10)
        for env, steps in {"HalfCheetah-v5": 200_000, "Hopper-v5": 300_000}.items()
        for name, changes in ABLATIONS.items()
        if (env, name)
        != ("Hopper-v5", "no staggering")  # its first episodes terminate, so nothing would change
    ],
    "atari": [Case("Pong", "PongNoFrameskip-v4", {"config": "examples/pong.toml"}, "", (72,), 10)],
    "vault": [
        Case(name, VAULT, ALL_THREE | changes, episodes=1000)
        for name, changes in (
            ("GRU, limit and RND", {}),
            ("No memory", {"memory": None}),
            ("No constraint", {"multiplier": "fixed", "multiplier_init": 0}),
            ("No curiosity", {"curiosity": None}),
        )
    ],
    "spaces": [
        Case("CartPole without velocities, GRU", NO_VELOCITIES, {"memory": "gru"}),
        Case("CartPole without velocities, no memory", NO_VELOCITIES),
        Case("FrozenLake", "FrozenLake-v1", {}, "solved at 0.70", episodes=1000),
        Case("Taxi", "Taxi-v4", {}, "optimum 7.9", episodes=1000),
        Case(
            "MiniGrid Empty-Random-6x6 from pixels",
            PIXELS,
            {"env_kwargs": "id=MiniGrid-Empty-Random-6x6-v0"},
        ),
    ],
    "curiosity": [
        Case(f"{task}, {module or 'PPO alone'}", env, _with_curiosity(options, module), "", seeds, 20, solved)
        for task, (env, options, solved, seeds, modules) in SPARSE_TASKS.items()
        for module in (None, *modules)
    ],
    "coverage": [
        Case("Random policy", MAZE, ONE_SHARD | {"lr": 0, "epochs": 1}, episodes=0),
        Case("RND alone", MAZE, ONE_SHARD | {"curiosity": "rnd", "task_weight": 0}, episodes=0),
    ],
    "algorithms": [
        Case("CartPole, REINFORCE", "CartPole-v1", REINFORCE | {"critic": False}, "", LAST_SEEDS[:3], 20),
        Case("CartPole, REINFORCE with baseline", "CartPole-v1", REINFORCE, "483", LAST_SEEDS, 20),
        Case("CartPole, A2C", "CartPole-v1", {"algo": "a2c"}, "500"),
        Case("CartPole, A3C", "CartPole-v1", {"algo": "a3c"}),
        Case("HalfCheetah, A2C", "HalfCheetah-v5", {"algo": "a2c"}, "1,830", episodes=20),
        Case("Hopper, A2C", "Hopper-v5", {"algo": "a2c"}, "1,253", LAST_SEEDS[:3], 20),
    ],
    "values": [
        *(
            Case(f"{env}, {algo}", env, {"algo": algo}, score)
            for env, score in CLASSICS.items()
            for algo in ("dqn", "double-dqn")
        ),
        Case(
            "MountainCar-v0, double-dqn", "MountainCar-v0", {"algo": "double-dqn"}, "", CAR_SEEDS, solved=-110
        ),
        Case(
            "Echo, sarsa",
            "benchmarks/tasks.py:Echo",
            {"algo": "sarsa", "steps": 50_000},
            "optimum 5",
            LAST_SEEDS,
        ),
        Case("CartPole-v1, sarsa", "CartPole-v1", {"algo": "sarsa"}, "431"),
        Case("CliffWalking-v1, dqn", "CliffWalking-v1", {"algo": "dqn"}, "the edge, -13", episodes=1),
        Case(
            "CliffWalking-v1, sarsa",
            "CliffWalking-v1",
            {"algo": "sarsa"},
            "a safe path, -15 or -17",
            episodes=1,
        ),
    ],
    "off-policy": [
        *(
            Case(f"SAC, {name}", f"{name}-v5", SAC, score, LATER_SEEDS, 20)
            for name, score in {"HalfCheetah": "8,593", "Hopper": "2,160", "Walker2d": "2,470"}.items()
        ),
        Case("TD3, HalfCheetah", "HalfCheetah-v5", {"algo": "td3"}, "", (54, 55, 56), 20),
        Case("SAC, HalfCheetah, cost limit 25", "HalfCheetah-v5", SAC | LIMIT, "", LATER_SEEDS, 20),
    ],
    "hindsight": [
        Case(
            f"{name}, {'with' if her else 'without'} HER", env, SAC | options | {"her": her}, "", LATER_SEEDS
        )
        for name, (env, options) in GOAL_TASKS.items()
        for her in (True, False)
    ],
    "bodies": [
        Case(name, envs, options, seeds=TWO_SEEDS)
        for name, envs, options in (
            ("DQN, heads", PAIR, {"algo": "dqn"}),
            ("DQN, concat", PAIR, {"algo": "dqn", "multi_task": "concat"}),
            ("PPO, rewards 1 : 1,000, PopArt", UNEQUAL_PAIR, {"popart": True, "steps": 300_000}),
            ("PPO, rewards 1 : 1,000, no scaler", UNEQUAL_PAIR, {"reward_scaler": "none", "steps": 300_000}),
        )
    ],
    "options": [
        Case(
            f"Four rooms, cost {cost}", FOUR_ROOMS, OPTION_CRITIC | {"deliberation_cost": cost}, episodes=500
        )
        for cost in DELIBERATION_COSTS
    ],
}
