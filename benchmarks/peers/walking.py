"""The one rule by which a contender has learned to walk, and by which its speed on Joystick is taken."""

from collections.abc import Sequence
from typing import Any

import numpy as np

MOST_ERROR = 0.2  # m/s and rad/s, in training and so under exploration noise
WINDOW = 10  # iterations
WARMUP = 5


def walks(errors: Sequence[tuple[float, float]]) -> bool:
    """`errors` holds each iteration's mean errors in velocity and in yaw rate."""
    return len(errors) >= WINDOW and bool((np.mean(errors[-WINDOW:], 0) <= MOST_ERROR).all())


def result(errors: Sequence[tuple[float, float]], seconds: Sequence[float], batch: int) -> dict[str, Any]:
    """`seconds` holds the training time at the end of each iteration."""
    speed = (len(seconds) - WARMUP) * batch / (seconds[-1] - seconds[WARMUP - 1])
    return {
        "steps_per_second": speed,
        "steps": len(seconds) * batch,
        "seconds": seconds[-1],
        "walks": walks(errors),
    }
