"""A job's turn of a few iterations, as it is saved and as the model takes it."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from benchmarks.common import BenchmarkError
from benchmarks.scaling.model import Iteration

Turn = dict[str, Any]


def from_answers(answers: Sequence[Mapping[str, Any]]) -> Turn:
    """Of each rank. The rare iteration in which the ranks agree on a new metric's name is only timed."""
    iterations = [calls for answer in answers for calls in answer["calls"]]
    kinds = [tuple(kind for kind, _, _ in calls) for calls in iterations]
    usual = Counter(kinds).most_common(1)[0][0]
    if others := set(usual) - {"Iallreduce"}:
        raise BenchmarkError(f"the model has no cost for {', '.join(sorted(others))} in each iteration")
    kept = [calls for calls, own in zip(iterations, kinds, strict=True) if own == usual]
    return {
        "seconds": round(statistics.mean(answer["seconds"] for answer in answers), 6),
        "allreduce_bytes": " ".join(str(size) for _, size, _ in kept[-1]),
        "compute_microseconds": [" ".join(f"{1e6 * seconds:.0f}" for *_, seconds in calls) for calls in kept],
    }


def pooled(turns: Sequence[Turn], all_spread: bool = False) -> Iteration:
    """Of jobs of two ranks. What slows both at once makes no straggler, so only `all_spread` counts it."""
    parts = [np.loadtxt(turn["compute_microseconds"], ndmin=2) / 1e6 for turn in turns]
    if len({part.shape[1] for part in parts}) > 1:
        raise BenchmarkError("the samples differ in their collectives, so the code has changed: add --fresh")
    compute = np.vstack(parts) if all_spread else _spread_between_ranks(parts)
    return Iteration([int(size) for size in turns[-1]["allreduce_bytes"].split()], compute)


def _spread_between_ranks(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Scales all turns to one mean. Then each stretch keeps its shape, with the variance between the ranks."""
    means = [part.sum(1).mean() for part in parts]
    parts = [part * statistics.median(means) / mean for part, mean in zip(parts, means, strict=True)]
    by_rank = np.hstack([part.reshape(2, -1, part.shape[1]) for part in parts])
    compute = np.vstack(parts)
    between, total = by_rank.var(0, ddof=1).mean(0), compute.var(0, ddof=1)
    kept = np.sqrt(np.divide(between, total, out=np.ones_like(total), where=between < total))
    return compute.mean(0) + kept * (compute - compute.mean(0))
