"""Calls a task's terms, and names the one that goes wrong."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dppo.errors import InputError, NonFiniteError
from dppo.plugins import explain
from dppo.robots.terms import Event, Term
from dppo.robots.terms.state import SimState
from dppo.spaces.observations import all_finite


def call(label: str, term: Term, sim: SimState) -> Any:
    """`label` is the term's name with its group, such as `rewards.torque`."""
    if label in sim.worked_out:
        return sim.worked_out[label]
    sim.begin_term(label, is_event := isinstance(term, Event), term.is_users)
    try:
        result = term.function(sim, **term.params)
        if is_event and result is not None:
            raise InputError("an event returns nothing, and changes the simulation with sim.write")
        return result
    except InputError as error:
        raise InputError(f"the term {label}: {error}") from None
    except FloatingPointError as error:
        raise NonFiniteError(f"the term {label}: {error}") from None
    except Exception as error:
        writes = isinstance(error, ValueError) and _works_on_copies(term, sim)
        hint = ". Copy an array to change it; an event uses sim.write." * writes
        raise InputError(f"the term {label} raised {explain(error)}{hint}") from error


def call_for_rows(label: str, term: Term, sim: SimState, size: int | None = None) -> np.ndarray:
    """`[B, size]`, from a term that may give `[B]` or `[B, ...]`."""
    values = call(label, term, sim)
    shape = getattr(values, "shape", ())
    if shape[:1] != (sim.num_envs,) or not values.size:
        raise _wrong_shape(label, values, f"({sim.num_envs}, ...)")
    rows = values if len(shape) == 2 else values.reshape(sim.num_envs, -1)
    if size is not None and rows.shape[1] != size:
        raise _wrong_shape(label, values, f"({sim.num_envs}, {size}) as before")
    return rows


def call_for_numbers(terms: Mapping[str, Term], sim: SimState) -> np.ndarray:
    """`[terms, B]`, from terms by label that each give `[B]`."""
    table = sim.xp.empty((len(terms), sim.num_envs))
    for row, (label, term) in enumerate(terms.items()):
        values = call(label, term, sim)
        if getattr(values, "shape", None) != (sim.num_envs,):
            raise _wrong_shape(label, values, f"({sim.num_envs},)")
        table[row] = values
    return table


def require_finite(table: np.ndarray, labels: Any, sim: SimState) -> None:
    """`labels` names the term of each row of `table` `[N, B]`."""
    if not all_finite(table):
        row, env = np.argwhere(~np.isfinite(table))[0]
        raise NonFiniteError(
            f"the term {list(labels)[row]} gave {table[row, env]}, {sim.time[env]:g} s into an episode"
        )


def _works_on_copies(term: Term, sim: SimState) -> bool:
    """NumPy has no type of error for a write to a read-only array, so the term is tried on writable ones."""
    try:
        term.function(sim.writable(), **term.params)
    except Exception:
        return False
    return True


def _wrong_shape(label: str, values: Any, wanted: str) -> InputError:
    got = f"the shape {tuple(values.shape)}" if hasattr(values, "shape") else f"a {type(values).__name__}"
    return InputError(
        f"the term {label} gave {got}. It must give an array of the shape {wanted}, with the envs first."
    )
