"""When each env's commands are next drawn, and its events next happen."""

from collections.abc import Iterator, Mapping

import numpy as np

from dppo.robots.physics.simulation import Ids, Simulation
from dppo.robots.terms import EACH_STEP, Command, Event, bounds
from dppo.robots.terms.state import Array, SimState


class Timers:
    def __init__(
        self, terms: Mapping[str, Command | Event], simulation: Simulation, steps: Array, dt: float
    ) -> None:
        """`terms` are by label, and `steps` `[B]` is the live count of each episode's steps."""
        self._simulation, self._steps = simulation, steps
        self.terms = {label: term for label, term in terms.items() if term.every is not None}
        self.due = {label: simulation.xp.zeros(simulation.size, np.int64) for label in self.terms}
        """The step of each term's next call."""
        self._waits = {
            label: [seconds / dt for seconds in bounds(term.every, "every")]
            for label, term in self.terms.items()
            if term.every != EACH_STEP
        }

    def due_now(
        self, kind: type[Command | Event], lifetime: Array | None, instead: Array | None = None
    ) -> Iterator[tuple[str, Ids]]:
        """The labels of the terms of one kind that are due, and where. `lifetime` `[B]` are the run's steps.

        With the mask `instead`, they are due in just those envs.
        """
        for label, term in self.terms.items():
            if isinstance(term, kind):
                is_due = self.due[label] <= self._steps if instead is None else instead
                if isinstance(term, Event) and term.after_steps and lifetime is not None:
                    is_due = is_due & (lifetime >= term.after_steps)
                if (ids := self._simulation.select(is_due)) is not None:
                    yield label, ids

    def restart(self, label: str, sim: SimState, ids: Ids) -> None:
        """Draws the time of a term's next call."""
        if label not in self._waits:
            return self._simulation.assign(self.due[label], ids, 0)
        sim.begin_term(f"time of {label}")
        fewest, most = self._waits[label]
        wait = np.maximum(np.rint(sim.uniform(fewest, most)[:, 0]), 1)
        self._simulation.assign(self.due[label], ids, self._simulation.rows(self._steps, ids) + wait)
