"""The kinds of term. Each holds a function `function(sim, **params)` over the whole batch."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from dppo.errors import InputError
from dppo.robots.model.names import is_number

Function = Callable[..., Any]
Seconds = float | tuple[float, float]
"""A time, or the range from which each env draws it anew each time."""
Schedule = Sequence[tuple[float, float]]
"""Pairs of the run's steps and a weight. It moves in a straight line from each to the next."""
EACH_STEP = "step"


class Term:
    settings: ClassVar[tuple[str, ...]] = ()
    """The attributes that can be overridden, beside the function's parameters."""

    def __init__(self, function: Function, /, **params: Any) -> None:
        if not callable(function):
            raise InputError(f"{type(self).__name__} takes a function first, and got {function!r}")
        self.function, self.params = function, params
        self.is_users = "index" in params or not str(getattr(function, "__module__", "")).startswith("dppo.")
        """Whether it may read the model's arrays by places that the user chose."""

    def check(self) -> None:
        """Raises InputError if a setting is out of range."""


class Observation(Term):
    """`[B]` or `[B, ...]`, flattened. The policy sees `(value + uniform(-noise, noise)) * scale`.

    With a `history`, it sees that many of the latest values, the oldest first. Each episode draws a `bias` for
    each value, of up to that size, and a `delay` in seconds, which is rounded to control periods.
    """

    settings = ("noise", "scale", "history", "bias", "delay")

    def __init__(
        self,
        function: Function,
        /,
        *,
        noise: float = 0.0,
        scale: float = 1.0,
        history: int = 1,
        bias: float = 0.0,
        delay: Seconds = 0.0,
        **params: Any,
    ) -> None:
        super().__init__(function, **params)
        self.noise, self.scale, self.history = noise, scale, history
        self.bias, self.delay = bias, delay

    def check(self) -> None:
        require_number("noise", self.noise, least=0)
        require_number("scale", self.scale)
        require_number("bias", self.bias, least=0)
        if not 0 <= bounds(self.delay, "delay")[0] <= bounds(self.delay, "delay")[1] <= 1:
            raise InputError(f"delay is in seconds, from 0 to 1, and is {self.delay!r}")
        if type(self.history) is not int or not 1 <= self.history <= 1000:
            raise InputError(f"history must be a whole number from 1 to 1000, and is {self.history!r}")


class _Weighted(Term):
    settings = ("weight",)

    def __init__(self, function: Function, /, weight: float | Schedule = 1.0, **params: Any) -> None:
        super().__init__(function, **params)
        self.weight = weight

    def check(self) -> None:
        if not self.schedule:
            return require_number("weight", self.weight)
        for pair in self.schedule:
            if len(pair) != 2:
                raise InputError(f"a weight's schedule is a list of pairs (steps, weight), and has {pair!r}")
            require_number("a schedule's step", pair[0], least=0)
            require_number("a schedule's weight", pair[1])
        if any(later[0] <= earlier[0] for earlier, later in pairwise(self.schedule)):
            raise InputError(f"the steps of a weight's schedule must rise, unlike those of {self.weight!r}")

    @property
    def schedule(self) -> Schedule:
        """Empty for a fixed weight."""
        is_list = isinstance(self.weight, list | tuple) and all(
            isinstance(pair, list | tuple) for pair in self.weight
        )
        return self.weight if is_list else ()  # type: ignore[return-value]


class Reward(_Weighted):
    """`[B]`. A step's reward is the weighted sum of these."""


class Cost(_Weighted):
    """`[B]`, for constraints. `info["cost"]` is the weighted sum of these."""


class Termination(Term):
    """Bool `[B]`. One that `truncates` ends the episode as a time limit does, so its value is bootstrapped."""

    settings = ("truncates",)

    def __init__(self, function: Function, /, *, truncates: bool = False, **params: Any) -> None:
        super().__init__(function, **params)
        self.truncates = truncates


class Metric(Term):
    """`[B]`, which is only logged."""


class _Timed(Term):
    settings: ClassVar[tuple[str, ...]] = ("every",)

    def __init__(self, function: Function, /, *, every: Seconds | str | None = None, **params: Any) -> None:
        super().__init__(function, **params)
        self.every = every

    def check(self) -> None:
        if self.every not in (None, EACH_STEP) and bounds(self.every, "every")[0] <= 0:
            raise InputError(f"every must be above 0 seconds, and is {self.every!r}")


class Command(_Timed):
    """`[B, K]`, drawn at each reset and again after `every` seconds or "step". `sim.command` reads it."""


class Event(_Timed):
    """Changes the simulation with `sim.write`: at each reset, or instead after `every` seconds or "step".

    One that is for `training_only` is left out of validation, eval and videos. One with `every` waits until the run
    has taken `after_steps`.
    """

    settings = ("every", "training_only", "after_steps")

    def __init__(
        self,
        function: Function,
        /,
        *,
        every: Seconds | str | None = None,
        training_only: bool = False,
        after_steps: float = 0,
        **params: Any,
    ) -> None:
        super().__init__(function, every=every, **params)
        self.training_only, self.after_steps = training_only, after_steps

    def check(self) -> None:
        super().check()
        require_number("after_steps", self.after_steps, least=0)
        if self.after_steps and self.every is None:
            raise InputError("after_steps is for an event with `every`")


class Curriculum(Term):
    """`[B]`, from -1 to 1. When an episode ends, its env's level moves by that times `step`."""

    settings = ("step",)

    def __init__(self, function: Function, /, *, step: float = 0.1, **params: Any) -> None:
        super().__init__(function, **params)
        self.step = step

    def check(self) -> None:
        require_number("step", self.step, least=0)


class Goal(Term):
    """The achieved goal `[B, K]`, which should come within `tolerance` of the command named `command`.

    It gives the task Gymnasium's goal interface, and a reward of -1 for each step away from the goal.
    """

    def __init__(self, function: Function, /, *, command: str, tolerance: float, **params: Any) -> None:
        super().__init__(function, **params)
        self.command, self.tolerance = command, tolerance

    def check(self) -> None:
        require_number("tolerance", self.tolerance, least=0)

    def reward(self, achieved: Any, desired: Any) -> Any:
        """`[..., K]` -> `[...]`"""
        return 1.0 * (((achieved - desired) ** 2).sum(-1) <= self.tolerance**2) - 1.0


def require_number(name: str, value: Any, least: float = -float("inf")) -> None:
    if not is_number(value) or abs(value) == float("inf"):
        raise InputError(f"{name} must be a finite number, and is {value!r}")
    if value < least:
        raise InputError(f"{name} must be at least {least:g}, and is {value!r}")


def bounds(value: Any, name: str) -> tuple[float, float]:
    """A pair `(low, high)`, or one number for both."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    pair = tuple(value) if isinstance(value, list | tuple) else (value, value)
    if len(pair) != 2 or not all(is_number(end) and abs(end) < 1e15 for end in pair):
        raise InputError(f"{name} must be a number or a pair [low, high], and is {value!r}")
    if pair[0] > pair[1]:
        raise InputError(
            f"{name} must be a number or a pair [low, high] with the low one first, and is {value!r}"
        )
    return pair[0], pair[1]
