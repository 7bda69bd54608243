"""Where a run's time went, and which rank held the others up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dppo.report.runs import PHASES, SECONDS, WORK_PHASES, Run

PARTS = (*PHASES, "logging", "validation", "checkpoints")


@dataclass(frozen=True)
class Imbalance:
    lost: float
    """The share of the training time that the mean rank waited beyond what the slowest did."""
    phase: str | None
    """In which the longest rank was furthest from the mean."""
    rank: int | None
    """The slowest in most rows, if the rows name it."""
    rank_share: float


def training_seconds(run: Run) -> float:
    return float(np.nanmax(run.column(SECONDS), initial=0.0))


def seconds_by_part(runs: Sequence[Run]) -> dict[str, float]:
    """The mean rank's seconds, summed over the runs."""
    totals = np.zeros(len(PARTS))
    for run in runs:
        phases = [np.nansum(run.column(f"time/{phase}_mean")) for phase in PHASES]
        rest = max(0.0, training_seconds(run) - sum(phases))
        totals += [*phases, rest, run.info.validation_seconds, run.info.checkpoint_seconds]
    return dict(zip(PARTS, totals.tolist(), strict=True))


def imbalance_of(run: Run) -> Imbalance | None:
    """None for a run that only ever had one rank."""
    if max(run.entry.ranks) < 2 or not (seconds := training_seconds(run)):
        return None
    waited = run.column("time/wait_mean") - run.column("time/wait_min")
    ahead = {
        phase: np.nansum(run.column(f"time/{phase}_max") - run.column(f"time/{phase}_mean"))
        for phase in WORK_PHASES
    }
    phase = max(ahead, key=ahead.__getitem__) if max(ahead.values()) > 0 else None
    named = run.column("time/slowest_rank")
    ranks, rows = np.unique(named[np.isfinite(named) & (waited > 0)], return_counts=True)  # not a lone rank's
    rank, share = (int(ranks[rows.argmax()]), rows.max() / rows.sum()) if len(ranks) else (None, np.nan)
    return Imbalance(float(np.nansum(waited)) / seconds, phase, rank, float(share))
