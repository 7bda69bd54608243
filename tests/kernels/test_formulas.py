"""The kernels of the robot terms give NumPy's bits."""

import numpy as np
import pytest

from dppo.kernels import library
from dppo.kernels.formulas import Formulas, NoFormula, Program
from dppo.maths import libm
from dppo.robots.terms import randomness

EDGES = [0.0, 1.0, -1.0, 2.5, -1e-300, 1e300, np.inf, -np.inf, np.nan]
OPERATIONS = library.library().formula_operation_names().decode().partition("store")[2].split()


def compiled(function, *arrays):
    program = Program([function(*map(Formulas.reading, arrays))], len(arrays[0]))
    program()
    return program.results[0]


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_gives_numpys_bits(name):
    edges = np.stack(np.meshgrid(EDGES, EDGES, EDGES)).reshape(3, -1)
    numbers = np.hstack([edges, np.random.default_rng(0).normal(0, 30, (3, 500))])
    function = libm.FUNCTIONS.get(name) or getattr(np, name)
    arguments = numbers[: getattr(getattr(np, name), "nin", 3)]
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(compiled(function, *arguments), function(*arguments))


@pytest.mark.parametrize("envs", [2, 31, 32, 33, 100])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: (x * x).sum(-1) / n[:, None] ** 2,
        lambda x, n: x.reshape(len(x), -1)[:, [5, 0, 7]] * np.array([1.0, -2.0, 0.5]),
        lambda x, n: np.stack([x[:, 0], x[:, 1] % 1.0], axis=-1).transpose(0, 2, 1),
        lambda x, n: np.concatenate([np.clip(x, -1, 0.5), np.clip(x, 0, None), np.clip(x, None, 0)], 1),
        lambda x, n: (~(x > 1) & (x != 0) | (n < 3)[:, None, None]).sum(-1),
        lambda x, n: (x > 2).any(1),
        lambda x, n: np.asarray(np.arange(30.0) ** 0.5, like=x)[abs(x[:, 0]).astype(np.int64) + n[:, None]],
        lambda x, n: x[:, 0].T.take(np.array([3, 3, 1]), 0).T,
    ],
)
def test_array_code_gives_numpys_bits(function, envs):
    rng = np.random.default_rng(envs)
    arrays = np.asfortranarray(rng.normal(0, 2, (envs, 2, 12))), rng.integers(1, 9, envs)
    np.testing.assert_array_equal(compiled(function, *arrays), function(*arrays))


def test_a_place_outside_a_table_gives_nan():
    found = compiled(lambda x: np.asarray([5.0, 6.0], like=x)[x], np.array([-1, 0, 1, 2, 1e300, np.nan]))
    np.testing.assert_array_equal(found, [np.nan, 5, 6, np.nan, np.nan, np.nan])


def test_a_program_reads_its_arrays_anew_at_each_call():
    rows = np.zeros((3, 5))
    program = Program([Formulas.reading(rows[:, 1:4:2]) + 1], 3)
    rows[:] = np.arange(15).reshape(3, 5)
    program()
    assert program.results[0].tolist() == [[2, 4], [7, 9], [12, 14]]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x[0] > 0 else -x,
        lambda x: np.asarray(x),
        lambda x: np.arange(3)[x],
        lambda x: x**3,
        lambda x: (x > 0) + (x > 1),
        lambda x: x & x,
        lambda x: np.add(x, 1, out=x),
        lambda x: np.add.accumulate(x),
        lambda x: np.mean(x),
        lambda x: Formulas.reading(np.zeros(2, np.float32)),
    ],
)
def test_what_a_formula_cant_hold_is_refused(function):
    with pytest.raises(NoFormula):
        function(Formulas.reading(np.zeros(2)))


@pytest.mark.parametrize(("envs", "size"), [(1, 1), (7, 4), (67, 45)])
def test_random_numbers_are_the_same_without_the_kernels(envs, size, monkeypatch):
    keys = randomness.episode_keys(np.arange(envs))
    with_kernels = randomness.unit_uniform(keys, "a purpose", size)
    monkeypatch.setattr(library, "is_available", lambda: False)
    np.testing.assert_array_equal(with_kernels, randomness.unit_uniform(keys, "a purpose", size))
