"""Sums that don't depend on the order or grouping of their terms.

Float addition is not associative; integer addition is. Terms are scaled by a power of two chosen
from the largest of them, cut to int64 and added. At least 62 - log2(terms) bits of the largest
term survive: 52 for 1,000 shards.
"""

import math

import numpy as np

_LARGEST_EXPONENT, _LARGEST_SINGLE_EXPONENT = 1000, 127


def scale_for(largest: np.ndarray, terms: int) -> np.ndarray:
    """The power of two under which `terms` numbers of magnitude <= `largest` add up within int64."""
    _, exponent = np.frexp(largest)
    return np.ldexp(1.0, np.minimum(62 - terms.bit_length() - exponent, _LARGEST_EXPONENT))


def single_scale_for(largest: float, terms: int) -> float:
    """The same for one magnitude, as a number that float32 can hold."""
    return math.ldexp(1.0, min(62 - terms.bit_length() - math.frexp(largest)[1], _LARGEST_SINGLE_EXPONENT))


def integer_sum(rows: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """rows `[terms, N]` -> int64 `[N]`, in units of 1 / scale."""
    total = np.multiply(rows[0], scale, dtype=np.float64).astype(np.int64)
    for row in rows[1:]:
        total += np.multiply(row, scale, dtype=np.float64).astype(np.int64)
    return total
