"""Random streams keyed by purpose and shard, never by rank."""

import zlib

import numpy as np


def generator(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    key = (zlib.crc32(purpose.encode()), index)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def draw_seeds(rng: np.random.Generator, count: int) -> np.ndarray:
    """Seeds that fit a C int, which every simulator's seeding takes."""
    return rng.integers(2**31 - 1, size=count)
