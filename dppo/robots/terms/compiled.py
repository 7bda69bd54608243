"""Works out the library's terms in one call of C, since NumPy's cost for each call would exceed their arithmetic.

A term that remembers, draws random numbers or casts rays stays in NumPy. So does each of the user's,
whose Python may decide otherwise at every call.
"""

import contextlib
from collections.abc import Mapping
from typing import cast

import numpy as np

from dppo.device.storage import HOST
from dppo.kernels import library
from dppo.kernels.formulas import Formulas, NoFormula, Program
from dppo.robots.physics.simulation import Ids, Simulation
from dppo.robots.terms import Term
from dppo.robots.terms.episode import EpisodeData
from dppo.robots.terms.parameters import is_of_library
from dppo.robots.terms.state import Array, SimState


class CompiledTerms:
    def __init__(
        self, terms: Mapping[str, Term], simulation: Simulation, episodes: EpisodeData, dt: float
    ) -> None:
        """`terms` are by label."""
        found: dict[str, Formulas] = {}
        # In a trial, each call must note what it uses.
        if simulation.storage is HOST and simulation.usage.is_final and library.is_available():
            sim = _FormulaState(cast(Simulation, _FormulaSimulation(simulation)), episodes, dt, np.arange(1))
            for label, term in terms.items():
                if all(map(is_of_library, [term.function, *filter(callable, term.params.values())])):
                    with contextlib.suppress(Exception):  # if the term is at fault, its call in NumPy says so
                        values = term.function(sim, **term.params)
                        if isinstance(values, Formulas) and len(values) == 1:
                            found[label] = values
        self._program = Program(list(found.values()), simulation.size) if found else None
        self.results = dict(zip(found, self._program.results if self._program else (), strict=True))

    def __call__(self) -> Mapping[str, Array]:
        """After a step of the physics: the values of the compiled terms, by label. The next call overwrites them."""
        if self._program:
            self._program()
        return self.results


class _FormulaState(SimState):
    def _memory(self, name: str, size: int) -> np.ndarray:
        raise NoFormula("loading a checkpoint replaces the memory's arrays")


class _FormulaSimulation:
    """All that a `SimState` may ask of a simulation here. Whatever differs between envs or steps is a formula."""

    storage, ground_height = HOST, Simulation.ground_height

    def __init__(self, simulation: Simulation) -> None:
        self.scene, self.xp, self.data = simulation.scene, simulation.xp, simulation.data
        self.moves_geoms = simulation.moves_geoms

    def rows(self, values: np.ndarray, ids: Ids) -> Formulas:
        return Formulas.reading(values)

    snapshot = rows
