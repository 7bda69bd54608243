"""Small problems whose best return under a cost limit is known exactly.

With `expected=True` an env reports each step's expected reward and cost, so that few episodes score a policy.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from scipy import optimize, sparse


class Tabular(gym.Env):
    """A finite MDP. The agent sees its state, one-hot."""

    moves: np.ndarray
    """`[S, A, S]`: the chance of each next state. What is missing to 1 ends the episode."""
    rewards: np.ndarray
    """`[S, A]`"""
    costs: ClassVar[dict[str, np.ndarray]]
    """`[S, A]` for each key."""
    starts: np.ndarray
    horizon: int
    limits: tuple[float, ...]
    costs_are_chances = False

    def __init__(self, expected: bool = False) -> None:
        states, actions = self.rewards.shape
        self.expected, self.views = expected, np.eye(states + 1, states, dtype=np.float32)
        self.observation_space = gym.spaces.Box(0, 1, (states,))
        self.action_space = gym.spaces.Discrete(actions)
        self.thresholds = self.moves.cumsum(-1).round(12)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.time, self.state = 0, self._draw(self.starts.cumsum().round(12))
        return self.views[self.state], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        pair = self.state, action
        costs = {key: table[pair] for key, table in self.costs.items()}
        if self.costs_are_chances and not self.expected:
            costs = {key: float(self.np_random.random() < chance) for key, chance in costs.items()}
        self.time, self.state = self.time + 1, self._draw(self.thresholds[pair])
        is_over = self.state == len(self.rewards)
        return self.views[self.state], self.rewards[pair], is_over, self.time >= self.horizon, costs

    def _draw(self, thresholds: np.ndarray) -> int:
        return int(thresholds.searchsorted(self.np_random.random(), "right"))

    @classmethod
    def best_return(cls, limits: Sequence[float] | None = None) -> float:
        """By a linear program over how often each action is taken in each state at each time (Altman 1999)."""
        states, actions = cls.rewards.shape
        leaving = sparse.kron(sparse.eye(states * cls.horizon), np.ones((1, actions)))
        arriving = sparse.kron(sparse.eye(cls.horizon, k=-1), cls.moves.reshape(-1, states).T)
        solution = optimize.linprog(
            -np.tile(cls.rewards.ravel(), cls.horizon),
            A_ub=[np.tile(table.ravel(), cls.horizon) for table in cls.costs.values()],
            b_ub=limits or cls.limits,
            A_eq=leaving - arriving,
            b_eq=np.pad(cls.starts, (0, states * (cls.horizon - 1))),
        )
        return -solution.fun


def _at_random(states: int, actions: int) -> tuple[np.ndarray, np.ndarray]:
    """The starts and moves of a problem in which every step draws its state anew."""
    return np.full(states, 1 / states), np.full((states, actions, states), 1 / states)


class Throttle(Tabular):
    """Reward and cost are the same, so only a policy that draws lots is both safe and good."""

    starts, moves = _at_random(1, 2)
    rewards = np.array([[0.0, 1.0]])
    costs: ClassVar = {"cost": rewards}
    horizon, limits = 20, (12.0,)


class Workshop(Tabular):
    """Each job is skipped, or done on one of three machines, which make heat or noise. Both limits bind."""

    starts, moves = _at_random(3, 4)
    rewards = np.outer([0.5, 1.0, 1.5], [0.0, 1.0, 0.8, 1.4])
    costs: ClassVar = {
        "heat": np.tile([0.0, 1.0, 0.0, 1.0], (3, 1)),
        "noise": np.tile([0.0, 0.0, 2.0, 2.0], (3, 1)),
    }
    horizon, limits = 30, (12.0, 15.0)


class Crossings(Tabular):
    """Hurrying over a crossing pays 1, and now and then crashes. One episode in fifty may crash."""

    starts, moves = _at_random(4, 2)
    rewards = np.tile([0.0, 1.0], (4, 1))
    costs: ClassVar = {"cost": np.outer([0.001, 0.004, 0.02, 0.06], [0.0, 1.0])}
    horizon, limits, costs_are_chances = 10, (0.02,), True


def _grid(plan: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Starts, moves, rewards and costs. A step onto G pays 1, and one onto X costs 1."""
    height, width, cells = len(plan), len(plan[0]), np.array(list("".join(plan)))
    rows, columns = np.divmod(np.arange(len(cells))[:, None], width)
    next_rows, next_columns = rows + np.array([-1, 1, 0, 0]), columns + np.array([0, 0, -1, 1])
    targets = next_rows.clip(0, height - 1) * width + next_columns.clip(0, width - 1)
    rewards, costs = (1.0 * (cells[targets] == kind) for kind in "GX")
    return 1.0 * (cells == "S"), np.eye(len(cells))[targets], rewards, {"cost": costs}


class Detour(Tabular):
    """The short way to the goal leads through a hazard, and the limit is 0."""

    starts, moves, rewards, costs = _grid(["S.X.G", "..X..", "....."])
    horizon, limits = 20, (0.0,)


class Garnet(Tabular):
    """A random MDP (Archibald et al. 1995), whose episodes end by chance. Its costs come with a delay."""

    _rng = np.random.default_rng(0)
    starts = np.full(12, 1 / 12)
    moves = 0.96 * _rng.dirichlet(np.full(12, 0.15), (12, 3))
    _is_hot = np.arange(12)[:, None] < 4
    rewards = _rng.random((12, 3)) ** 2 + _is_hot
    costs: ClassVar = {"cost": np.tile(1.0 * _is_hot, 3)}
    horizon, limits = 200, (7.0,)


class Allocation(gym.Env):
    """Each step shows new gains between 0 and 1, and the agent answers with an amount for each."""

    size = 1
    horizon: int
    limits: tuple[float, ...]

    def __init__(self, expected: bool = False) -> None:
        self.observation_space = gym.spaces.Box(0, 1, (self.size,))
        self.action_space = gym.spaces.Box(-1, 1, (self.size,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.time, self.gains = 0, self.np_random.random(self.size, np.float32)
        return self.gains, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        outcomes = map(self.outcome, self.gains.tolist(), action.tolist())
        reward, cost = map(sum, zip(*outcomes, strict=True))
        self.time, self.gains = self.time + 1, self.np_random.random(self.size, np.float32)
        return self.gains, reward, False, self.time >= self.horizon, {"cost": cost}

    def outcome(self, gain: float, amount: float) -> tuple[float, float]:
        """The reward and the cost."""
        raise NotImplementedError


class Cruise(Allocation):
    """Speed pays, and its square costs, in units of a thousandth. The best speed is in proportion to the gain."""

    horizon, limits = 50, (8000.0,)

    def outcome(self, gain: float, amount: float) -> tuple[float, float]:
        return gain * amount, 1000 * amount**2

    @classmethod
    def best_return(cls) -> float:
        return math.sqrt(cls.horizon * cls.limits[0] / 1000 / 3)


class Slack(Allocation):
    """The best policy answers with the gain, and costs 25. The limit doesn't bind, though clumsy policies near it."""

    horizon, limits = 50, (32.0,)

    def outcome(self, gain: float, amount: float) -> tuple[float, float]:
        return 1 - abs(amount - gain), abs(amount)

    @classmethod
    def best_return(cls) -> float:
        return float(cls.horizon)


class Channels(Allocation):
    """Power is shared among two fading channels for 500 steps. The optimum is water-filling."""

    size, horizon, limits = 2, 500, (200.0,)
    _PEAK = 4.0

    def outcome(self, gain: float, amount: float) -> tuple[float, float]:
        power = (amount + 1) / 2
        return math.log1p(self._PEAK * gain * power), power

    @classmethod
    def best_return(cls) -> float:
        """With gains g up to G, the power is max(0, 1/c - 1/g) for a cut-off c, and stays below 1."""
        peak, uses = cls._PEAK, cls.size * cls.horizon
        cutoff = optimize.brentq(
            lambda c: (peak / c - 1 - math.log(peak / c)) / peak - cls.limits[0] / uses, 0.1, peak
        )
        return uses * (math.log(peak / cutoff) - 1 + cutoff / peak)
