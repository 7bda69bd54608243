"""The weights of a group of rewards or costs, some of which may follow a schedule."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from dppo.robots.terms import Cost, Reward
from dppo.robots.terms.state import Array


class Weights:
    def __init__(self, terms: Iterable[Reward | Cost]) -> None:
        terms = list(terms)
        self.schedules = {row: term.schedule for row, term in enumerate(terms) if term.schedule}
        self.last = np.array(
            [term.schedule[-1][1] if term.schedule else term.weight for term in terms], float
        )[:, None]

    def apply(self, table: Array, steps: Array | None) -> None:
        """Weighs `[terms, B]` in place. `steps` `[B]` are those of the run so far, or None for its end."""
        if steps is None or not self.schedules:
            table *= self.last
            return
        for row in range(len(table)):
            schedule = self.schedules.get(row, [(0, self.last[row, 0])])
            weight = schedule[0][1]
            for (start, before), (end, after) in pairwise(schedule):
                weight = weight + (after - before) * ((steps - start) / (end - start)).clip(0.0, 1.0)
            table[row] = table[row] * weight
