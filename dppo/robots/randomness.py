"""Random numbers as a hash of (episode seed, step, purpose, column).

They need no saved state, and can't depend on which envs share a simulator.
"""

import functools
import zlib

import numpy as np

# The increment and the multipliers of SplitMix64 (Steele, Lea and Flood 2014).
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def episode_keys(seeds: np.ndarray) -> np.ndarray:
    """`[B]` -> uint64 `[B]`"""
    return _mixed(seeds.astype(np.uint64) + _INCREMENT)


def step_keys(episodes: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Episode keys and step counts, `[B]` -> uint64 `[B]`"""
    return episodes + steps.view(np.uint64) * _INCREMENT


def unit_uniform(keys: np.ndarray, purpose: str, size: int) -> np.ndarray:
    """Step keys `[B]` -> `[B, size]`, between 0 and 1. A hash gives two numbers of 32 bits."""
    pairs = (size + 1) // 2
    halves = _mixed(_column_keys(purpose, pairs) ^ keys).view(np.int32).reshape(pairs, len(keys), 2)
    values = halves.transpose(0, 2, 1).astype(np.float64, order="C").reshape(2 * pairs, len(keys))[:size]
    values *= 2.0**-32
    values += 0.5
    return values.T


@functools.lru_cache(1024)
def _column_keys(purpose: str, size: int) -> np.ndarray:
    return _mixed(np.arange(size, dtype=np.uint64) + np.uint64(zlib.crc32(purpose.encode()) << 32))[:, None]


def _mixed(bits: np.ndarray) -> np.ndarray:
    """Uses up its argument."""
    bits ^= bits >> 30
    bits *= _MULTIPLIERS[0]
    bits ^= bits >> 27
    bits *= _MULTIPLIERS[1]
    bits ^= bits >> 31
    return bits
