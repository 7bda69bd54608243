"""Spreads the reading and the drawing over the cores."""

import signal
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

from dppo.parallel.placement import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_PROCESSES = 8  # a login node is shared


def map_on_cores(
    function: Callable[[Item], Result], items: Sequence[Item], items_worth_a_process: int
) -> list[Result]:
    processes = min(usable_cores(), _MOST_PROCESSES, len(items) // items_worth_a_process)
    if processes < 2:
        return list(map(function, items))
    # Ctrl-C reaches the workers too, and each would print a traceback.
    ignoring = signal.SIGINT, signal.SIG_IGN
    with ProcessPoolExecutor(processes, initializer=signal.signal, initargs=ignoring) as pool:
        return list(pool.map(function, items))
