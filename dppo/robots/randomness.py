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
    """Episode keys and step counts, `[B]` -> uint64 `[B, 1]`"""
    return (episodes + steps.astype(np.uint64) * _INCREMENT)[:, None]


def unit_uniform(keys: np.ndarray, purpose: str, size: int) -> np.ndarray:
    """Step keys `[B, 1]` -> `[B, size]`, from 0 up to but not including 1."""
    bits = _mixed(keys ^ _column_keys(purpose, size))
    bits >>= 11
    return bits.view(np.int64) * 2.0**-53


@functools.lru_cache(1024)
def _column_keys(purpose: str, size: int) -> np.ndarray:
    return _mixed(np.arange(size, dtype=np.uint64) + np.uint64(zlib.crc32(purpose.encode()) << 32))


def _mixed(bits: np.ndarray) -> np.ndarray:
    """Uses up its argument."""
    bits ^= bits >> 30
    bits *= _MULTIPLIERS[0]
    bits ^= bits >> 27
    bits *= _MULTIPLIERS[1]
    bits ^= bits >> 31
    return bits
