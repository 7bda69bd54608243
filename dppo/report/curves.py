"""One metric of a group's seeds as one curve with a band."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dppo.report.statistics import mean_band

POINTS = 200


@dataclass(frozen=True)
class Curve:
    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    seeds: np.ndarray
    """How many have reached each point."""

    def until_a_seed_ends(self) -> "Curve":
        end = np.flatnonzero(self.seeds == self.seeds.max())[-1] + 1
        return Curve(*(values[:end] for values in vars(self).values()))


def smoothed(x: np.ndarray, y: np.ndarray, width: float) -> np.ndarray:
    """The mean of the samples within half a `width` of each."""
    if not width:
        return y
    first, beyond = np.searchsorted(x, x - width / 2), np.searchsorted(x, x + width / 2, "right")
    sums = np.append(0, np.cumsum(y))
    return (sums[beyond] - sums[first]) / (beyond - first)


def curve_of(series: Sequence[tuple[np.ndarray, np.ndarray]], smoothing: float) -> Curve | None:
    """From each seed's x and y, with NaN for gaps. No seed is extended beyond what it has logged.

    `smoothing` is the window's share of the longest seed's x.
    """
    known = [(x[kept], y[kept]) for x, y in series if (kept := np.isfinite(x) & np.isfinite(y)).any()]
    if not known:
        return None
    grid = np.unique(np.concatenate([x[: POINTS + 1] for x, _ in known]))
    if len(grid) > POINTS:
        grid = np.linspace(grid[0], max(x[-1] for x, _ in known), POINTS)
    width = smoothing * grid[-1]
    table = np.array([np.interp(grid, x, smoothed(x, y, width), left=np.nan, right=np.nan) for x, y in known])
    covered = np.isfinite(table).any(0)
    grid, table = grid[covered], table[:, covered]
    present, band = np.isfinite(table), np.full((2, len(grid)), np.nan)
    changes = np.flatnonzero((present[:, 1:] != present[:, :-1]).any(0)) + 1
    for stretch in np.split(np.arange(len(grid)), changes):
        if (seeds := present[:, stretch[0]]).sum() > 1:
            band[:, stretch] = mean_band(table[np.ix_(seeds, stretch)])
    return Curve(grid, np.nanmean(table, 0), band[0], band[1], present.sum(0))
