"""Elementary functions that give the same bits on every processor.

NumPy has other code for them on a processor with AVX-512, and it rounds otherwise. These call the C library's.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

_NAMES = (
    "exp exp2 expm1 log log1p log2 log10 tan tanh sinh cosh asin acos atan atan2 asinh acosh atanh cbrt pow"
)


def _through_libm(name: str) -> Callable[..., Any]:
    of_arrays, of_numbers = getattr(np, name), getattr(math, name)

    def function(*arguments: Any, **options: Any) -> Any:
        # NumPy settles the shape, the type, and whatever isn't finite, for which `math` would raise.
        result = of_arrays(*arguments, **options)
        is_on_host = isinstance(result, np.ndarray | np.generic)
        if options or len(arguments) != of_arrays.nin or not is_on_host or result.dtype.kind != "f":
            return result
        finite = np.isfinite(result := np.asarray(result))
        columns = (np.broadcast_to(values, result.shape)[finite].tolist() for values in arguments)
        result[finite] = np.fromiter(map(of_numbers, *columns), float)
        return result[()]

    return function


def _exp(*arguments: Any, **options: Any) -> Any:
    """Rewards call it at every step. SciPy's inverse of Box and Cox's transform at 0 is a C loop over that exp."""
    if (
        len(arguments) == 1
        and not options
        and type(arguments[0]) is np.ndarray
        and arguments[0].dtype == np.float64
    ):
        return special.inv_boxcox(arguments[0], 0.0)
    return _slow_exp(*arguments, **options)


_slow_exp = _through_libm("exp")
FUNCTIONS = {name: _through_libm(name) for name in _NAMES.split()}
"""By their names in NumPy."""
FUNCTIONS["exp"] = _exp
FUNCTIONS |= {f"arc{name[1:]}": function for name, function in FUNCTIONS.items() if name[0] == "a"}
FUNCTIONS["power"] = FUNCTIONS["pow"]
exp, log1p = FUNCTIONS["exp"], FUNCTIONS["log1p"]
