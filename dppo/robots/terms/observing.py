"""A group of observation terms as one vector, with noise, bias, scale, delay and history."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from dppo.robots.terms import Observation, Term, bounds
from dppo.robots.terms.calls import call_for_rows
from dppo.robots.terms.state import SimState


class ObservationGroup:
    """Each term's values lie together, in the order of the terms, and within a term the oldest come first."""

    def __init__(self, name: str, terms: Mapping[str, Observation], sim: SimState, num_envs: int) -> None:
        """`terms` are by label. They are called once on `sim`, for their sizes."""
        self.name, self.terms = name, terms
        self.sizes = sizes = [call_for_rows(label, term, sim).shape[1] for label, term in terms.items()]
        self.labels = np.repeat(list(terms), sizes)
        self.noise = np.repeat([float(term.noise) for term in terms.values()], sizes)
        self.scale = np.repeat([float(term.scale) for term in terms.values()], sizes)
        self.is_noisy, self.is_scaled = bool(self.noise.any()), bool((self.scale != 1).any())
        self.bias = np.repeat([float(term.bias) for term in terms.values()], sizes)
        self.is_biased = bool(self.bias.any())
        self.delays = np.rint(np.array([bounds(term.delay, "delay") for term in terms.values()]).T / sim.dt)
        """`[2, terms]`: the shortest and the longest, in steps."""
        self.lags = sim.xp.zeros((num_envs, len(terms)), np.int64) if self.delays.any() else None
        """Each env's delay of each term."""
        width = sum(sizes)
        length = int(
            max(term.history + lag for term, lag in zip(terms.values(), self.delays[1], strict=True))
        )
        self.history = sim.xp.zeros((num_envs, length, width), np.float32)
        """`[B, longest history, width]`, the newest last."""
        places = np.arange(length * width).reshape(length, width)
        blocks = zip(np.split(places, np.cumsum(sizes)[:-1], axis=1), terms.values(), strict=True)
        self.columns = np.concatenate([block[-term.history :].ravel() for block, term in blocks])
        self.term_of_column = np.repeat(
            range(len(terms)), [size * t.history for size, t in zip(sizes, terms.values(), strict=True)]
        )
        self.space: spaces.Space[Any] = spaces.Box(-np.inf, np.inf, self.columns.shape, np.float32)

    def measure(self, sim: SimState) -> np.ndarray:
        """`[B, width]`: the present values, with noise and scale."""
        terms = zip(self.terms.items(), self.sizes, strict=True)
        frame = sim.xp.empty((sim.num_envs, len(self.noise)), order="F")
        np.concatenate([call_for_rows(*term, sim, size) for term, size in terms], axis=1, out=frame)
        if self.is_noisy:
            sim.begin_term(f"noise of {self.name}")
            frame += sim.uniform(-self.noise, self.noise, len(self.noise))
        if self.is_biased:
            sim.begin_term(f"bias of {self.name}")
            frame += sim.uniform(-self.bias, self.bias, len(self.bias), per_episode=True)
        if self.is_scaled:
            frame *= self.scale
        return frame

    def draw_lags(self, sim: SimState) -> np.ndarray:
        sim.begin_term(f"delay of {self.name}")
        return np.floor(sim.uniform(self.delays[0], self.delays[1] + 1, len(self.terms))).astype(np.int64)

    def append(self, frame: np.ndarray) -> None:
        if self.history.shape[1] > 1:
            self.history[:, :-1] = self.history[:, 1:]
        self.history[:, -1] = frame

    def vector(self) -> np.ndarray:
        """float32 `[B, size]`, a new array."""
        flat = self.history.reshape(len(self.history), -1)
        if self.lags is not None:
            columns = self.columns - self.history.shape[2] * self.lags[:, self.term_of_column]
            return flat[np.arange(len(flat))[:, None], columns]
        return flat.copy() if self.history.shape[1] == 1 else flat[:, self.columns]

    def layout(self) -> list[dict[str, Any]]:
        """For whoever has to build this vector without dppo."""
        entries, start = [], 0
        for (label, term), size in zip(self.terms.items(), self.sizes, strict=True):
            place = {"start": start, "size": size, "history": term.history, "scale": term.scale}
            entries.append(
                describe_term(label, term)
                | place
                | {"noise": term.noise, "bias": term.bias, "delay": list(bounds(term.delay, "delay"))}
            )
            start += size * term.history
        return entries


def describe_term(label: str, term: Term, with_defaults: bool = False) -> dict[str, Any]:
    """As data that JSON can hold."""
    function = getattr(term.function, "__name__", type(term.function).__name__)
    parameters = inspect.signature(term.function).parameters.values() if with_defaults else ()
    params = {p.name: p.default for p in parameters if p.default is not p.empty} | term.params
    return {"name": label.partition(".")[2], "function": function, "params": _plain(params)}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.size <= 1000 else f"an array of the shape {value.shape}"
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value if value is None or isinstance(value, str | int | float) else type(value).__name__
