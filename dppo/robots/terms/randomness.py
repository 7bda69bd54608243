"""Random numbers as a hash of (episode seed, step, purpose, column).

They need no saved state, and can't depend on which envs share a simulator.
"""

import functools
import zlib
from collections.abc import Callable

import numpy as np

from dppo.kernels import hashing, library

# The increment and the multipliers of SplitMix64 (Steele, Lea and Flood 2014), signed since torch has no uint64.
_INCREMENT, *_MULTIPLIERS = np.array(
    [0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64
).view(np.int64)


def episode_keys(seeds: np.ndarray) -> np.ndarray:
    """`[B]` -> int64 `[B]`"""
    return _mixed(seeds.astype(np.int64) + _INCREMENT)


def step_keys(episodes: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Episode keys and step counts, `[B]` -> int64 `[B]`"""
    return episodes + steps * _INCREMENT


def unit_uniform(keys: np.ndarray, purpose: str, size: int) -> np.ndarray:
    """Step keys `[B]` -> `[B, size]`, between 0 and 1."""
    return _numbers(_column_keys(purpose, (size + 1) // 2), keys)[:size].T


class Purposes:
    """What has been drawn on one kind of occasion, such as a reset, and will be drawn on the next."""

    def __init__(self) -> None:
        self.first_rows: dict[tuple[str, int], int] = {}
        self.column_keys = np.zeros((0, 1), np.int64)

    def add(self, purpose: str, size: int) -> None:
        self.first_rows[purpose, size] = 2 * len(self.column_keys)
        self.column_keys = np.concatenate([self.column_keys, _column_keys(purpose, (size + 1) // 2)])


class Draws:
    """The same numbers as `unit_uniform` gives, for all the purposes of an occasion from one hash."""

    def __init__(self, purposes: Purposes) -> None:
        self.purposes = purposes
        self._table: np.ndarray | None = None

    def unit_uniform(self, keys: Callable[[], np.ndarray], purpose: str, size: int) -> np.ndarray:
        if (purpose, size) not in self.purposes.first_rows:
            self.purposes.add(purpose, size)
        first = self.purposes.first_rows[purpose, size]
        if self._table is None or first + size > len(self._table):
            self._table = _numbers(self.purposes.column_keys, keys())
        return self._table[first : first + size].T


def _numbers(column_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """`[P, 1]` and `[B]` -> `[2 P, B]`. A hash gives two numbers of 32 bits."""
    if type(keys) is np.ndarray and library.is_available():
        return hashing.hashed_uniforms(column_keys, keys)
    pairs = len(column_keys)
    halves = _mixed(column_keys ^ keys).view(np.int32).reshape(pairs, len(keys), 2)
    values = halves.transpose(0, 2, 1).astype(np.float64, order="C").reshape(2 * pairs, len(keys))
    values *= 2.0**-32
    values += 0.5
    return values


@functools.lru_cache(1024)
def _column_keys(purpose: str, size: int) -> np.ndarray:
    first = np.uint64(zlib.crc32(purpose.encode()) << 32).view(np.int64)
    return _mixed(np.arange(size) + first)[:, None]


def _mixed(bits: np.ndarray) -> np.ndarray:
    """Uses up its argument. The masks drop the copies of the sign that a shift brings in."""
    bits ^= (bits >> 30) & (1 << 34) - 1
    bits *= _MULTIPLIERS[0]
    bits ^= (bits >> 27) & (1 << 37) - 1
    bits *= _MULTIPLIERS[1]
    bits ^= (bits >> 31) & (1 << 33) - 1
    return bits
