"""Compares real jobs that take short turns on the same cores, so that all meet the same drift of the machine."""

import math
import statistics
from collections.abc import Sequence

from benchmarks.scaling.jobs import Job

OPTIONS = {"device": "cpu", "sim_threads": 1, "validate_every": 0, "video": False, "checkpoint_every": 10**6}
_TURN_SECONDS = 0.25


def seconds_of_turn(job: Job, iterations: int) -> float:
    """For an iteration."""
    return max(answer["seconds"] for answer in job.ask("train", iterations))


def race(jobs: Sequence[Job], turns: int, warmup: int = 2) -> list[list[float]]:
    """Each job's seconds for an iteration, turn by turn. All make the same number of iterations."""
    for job in jobs:
        job.ask("train", warmup)
    iterations = math.ceil(_TURN_SECONDS / min(seconds_of_turn(job, 1) for job in jobs))
    seconds: dict[Job, list[float]] = {job: [] for job in jobs}
    for turn in range(turns):
        for job in jobs[:: -1 if turn % 2 else 1]:
            seconds[job].append(seconds_of_turn(job, iterations))
    return list(seconds.values())


def median_ratio(first: Sequence[float], second: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(first, second, strict=True))
