"""Turns NumPy code that treats each env on its own into one call of C.

The code runs once on `Formulas`, which look like the arrays of a batch of one env and hold a formula in each entry.
NumPy itself does their indexing and broadcasting. A `Program` then works the formulas out for all envs.
"""

import functools
import itertools
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from dppo.kernels.library import address, library

_INSTRUCTION = struct.Struct("7qd")
"""`FormulaInstruction` in c/formulas.h"""
_ON_TRUTHS = {"invert": "logical_not", "bitwise_and": "logical_and", "bitwise_or": "logical_or"}
_TRUTHS = ("less", "greater", "equal", "not_equal", "logical")
"""How the names begin of the operations that give true or false."""


class NoFormula(Exception):
    """The code does what a formula can't, such as looking at a value."""


@dataclass(eq=False)
class _Formula:
    operation: str
    arguments: tuple["_Formula", ...] = ()
    constant: float = 0.0
    column: np.ndarray | None = None
    """`[B]`, which a load reads and a store writes, or the table of a look-up."""
    age: int = field(default_factory=itertools.count().__next__)

    @property
    def is_truth(self) -> bool:
        return self.operation.startswith(_TRUTHS)


class Formulas(NDArrayOperatorsMixin):
    def __init__(self, entries: Any) -> None:
        self.entries = np.asarray(entries, object)
        self.shape, self.size = self.entries.shape, self.entries.size

    @classmethod
    def reading(cls, live: np.ndarray) -> "Formulas":
        """`[B, ...]` -> `[1, ...]`: whatever that array holds when the program runs."""
        entries = np.empty((1, *live.shape[1:]), object)
        for index in np.ndindex(live.shape[1:]):
            entries[0, *index] = _Formula(_known(f"load_{live.dtype}"), column=live[:, *index])
        return cls(entries)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Any, **options: Any) -> "Formulas":
        if method != "__call__" or options:
            raise NoFormula(f"{ufunc.__name__}.{method} with {list(options)}")
        return _for_each_entry(ufunc.__name__, arguments)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.asarray:  # with `like`, which makes a table that formulas can index
            return _Table(np.asarray(arguments[0], float))
        if function is np.where:
            return _for_each_entry("where", arguments)
        if function is np.clip:
            values, low, high = arguments
            values = values if low is None else np.maximum(values, low)
            return values if high is None else np.minimum(values, high)
        if function not in (np.stack, np.concatenate):
            raise NoFormula(function.__name__)
        return Formulas(function(list(map(_entries, arguments[0])), *arguments[1:], **options))

    def __array__(self, *arguments: Any, **options: Any) -> np.ndarray:
        raise NoFormula("it needs the values")

    def __bool__(self) -> bool:
        raise NoFormula("it branches on a value")

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: Any) -> "Formulas":
        return Formulas(self.entries[index])

    @property
    def T(self) -> "Formulas":
        return Formulas(self.entries.T)

    def reshape(self, *shape: int) -> "Formulas":
        return Formulas(self.entries.reshape(*shape))

    def transpose(self, *axes: int) -> "Formulas":
        return Formulas(self.entries.transpose(*axes))

    def take(self, indices: np.ndarray, axis: int) -> "Formulas":
        return Formulas(self.entries.take(indices, axis))

    def astype(self, dtype: Any) -> "Formulas":
        if dtype != np.int64:
            raise NoFormula(f"astype({dtype})")
        return _for_each_entry("trunc", [self])

    def sum(self, axis: int) -> "Formulas":
        """From left to right, as NumPy sums when the envs are adjacent in memory."""
        return self._folded("add", axis)

    def any(self, axis: int) -> "Formulas":
        return self._folded("logical_or", axis)

    def setflags(self, write: bool) -> None:
        """Nothing can write to these."""

    def _folded(self, operation: str, axis: int) -> "Formulas":
        fold = np.frompyfunc(functools.partial(_applied, operation), 2, 1)
        return Formulas(fold.reduce(self.entries, axis, initial=_Formula("constant")))


@dataclass
class _Table:
    values: np.ndarray

    def __getitem__(self, places: Formulas) -> Formulas:
        look_up = np.frompyfunc(lambda place: _Formula("look_up", (place,), column=self.values), 1, 1)
        return Formulas(look_up(places.entries))


class Program:
    """Calling it renews `results`, which are `[B, ...]` for each `[1, ...]` of the formulas."""

    def __init__(self, wanted: Sequence[Formulas], num_envs: int) -> None:
        self.results = [np.empty((num_envs, *formulas.shape[1:]), order="F") for formulas in wanted]
        stores = [
            _Formula("store", (formulas.entries[0, *index],), column=result[:, *index])
            for formulas, result in zip(wanted, self.results, strict=True)
            for index in np.ndindex(result.shape[1:])
        ]
        # The formulas hold the arrays whose addresses the code has.
        self._formulas = sorted(_needed_by(stores), key=lambda formula: formula.age)
        self._code = _instructions(self._formulas)
        self._registers = np.zeros((len(self._code), library().formula_register_size()))
        self._arguments = len(self._code), address(self._code), num_envs, address(self._registers)

    def __call__(self) -> None:
        library().run_formulas(*self._arguments)


def _for_each_entry(operation: str, arguments: Sequence[Any]) -> Formulas:
    apply = np.frompyfunc(functools.partial(_applied, operation), len(arguments), 1)
    return Formulas(apply(*map(_entries, arguments)))


def _entries(values: Any) -> np.ndarray:
    if isinstance(values, Formulas):
        return values.entries
    constant: Callable[[Any], Any] = np.frompyfunc(lambda value: _Formula("constant", constant=value), 1, 1)
    return np.asarray(constant(np.asarray(values, float)), object)


def _applied(operation: str, *arguments: _Formula) -> _Formula:
    if operation == "power" and arguments[1].constant == 2:
        return _Formula("multiply", (arguments[0], arguments[0]))
    if all(argument.is_truth for argument in arguments):
        if operation == "add":  # NumPy's is `or`
            raise NoFormula("it adds truths")
        operation = _ON_TRUTHS.get(operation, operation)
    return _Formula(_known(operation), arguments)


def _needed_by(formulas: Sequence[_Formula]) -> set[_Formula]:
    needed, new = set(formulas), set(formulas)
    while new := {argument for formula in new for argument in formula.arguments} - needed:
        needed |= new
    return needed


def _instructions(formulas: Sequence[_Formula]) -> np.ndarray:
    """Each formula comes after its arguments. Those that are alike share one instruction."""
    places: dict[bytes, int] = {}
    place_of: dict[_Formula, int] = {}
    for formula in formulas:
        arguments, column = [*map(place_of.get, formula.arguments), 0, 0, 0][:3], formula.column
        memory = (0, 0, 0) if column is None else (column.ctypes.data, *column.strides, len(column))
        instruction = _operations().index(formula.operation), *arguments, *memory, formula.constant
        place_of[formula] = places.setdefault(_INSTRUCTION.pack(*instruction), len(places))
    return np.array([list(instruction) for instruction in places], np.uint8)


def _known(operation: str) -> str:
    if operation not in _operations():
        raise NoFormula(operation)
    return operation


@functools.cache
def _operations() -> list[str]:
    return list(library().formula_operation_names().decode().split())
