"""The random numbers of robot terms as one loop, with the bits of the NumPy version."""

import numpy as np

from dppo.kernels.library import address, library


def hashed_uniforms(column_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """int64 `[P, 1]` and `[B]` -> `[2 P, B]`"""
    pairs, count = len(column_keys), len(keys)
    values = np.empty((2 * pairs, count))
    library().hashed_uniforms(pairs, count, address(column_keys), address(keys), address(values))
    return values
