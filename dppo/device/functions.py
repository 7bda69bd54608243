"""NumPy's functions in torch, by their names in NumPy. Each takes the array's storage first, and makes no read."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

_TYPE_NAMES = "bool uint8 int8 int16 int32 int64 float16 float32 float64"
TORCH_TYPES = {np.dtype(name): getattr(torch, name) for name in _TYPE_NAMES.split()}
NUMPY_TYPES = {of_torch: of_numpy for of_numpy, of_torch in TORCH_TYPES.items()}

_SAME_UFUNCS = """add subtract multiply divide floor_divide remainder negative positive absolute sign sqrt square
    reciprocal exp exp2 expm1 log log1p log2 log10 sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh
    arccosh arctanh hypot maximum minimum fmax fmin greater greater_equal less less_equal not_equal logical_and
    logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor isfinite isinf isnan floor ceil trunc
    copysign deg2rad rad2deg matmul"""
UFUNCS: dict[str, Callable[..., Tensor]] = {name: getattr(torch, name) for name in _SAME_UFUNCS.split()} | {
    "equal": torch.eq,
    "fabs": torch.abs,
    "invert": torch.bitwise_not,
    "left_shift": torch.bitwise_left_shift,
    "right_shift": torch.bitwise_right_shift,
    "power": torch.pow,
    "rint": torch.round,
}

FUNCTIONS: dict[str, Callable[..., Any]] = {}
_METHOD_NAMES = "all any clip cumsum max mean min prod ravel repeat squeeze std sum swapaxes take var"
METHODS = frozenset(_METHOD_NAMES.split())
"""The functions that an array also has as methods."""


def _implements(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def _alike(storage: Any, arrays: Any, dtype: Any = None) -> list[Tensor]:
    """As tensors of their common type."""
    if dtype is None:
        dtype = np.result_type(*(x if np.isscalar(x) else _dtype(x) for x in arrays))
    return [storage.tensor(x, dtype) for x in arrays]


def _dtype(x: Any) -> np.dtype:
    return x.dtype if hasattr(x, "dtype") else np.asarray(x).dtype


def _reduce(function: Any, storage: Any, x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    is_averaged = function not in (torch.sum, torch.amax, torch.amin, torch.any, torch.all)
    tensor = x.tensor.double() if is_averaged and x.dtype.kind != "f" else x.tensor
    result = function(tensor, dim=tuple(range(x.ndim)) if axis is None else axis, keepdim=keepdims)
    return result.bool() if function in (torch.any, torch.all) else result


for _names, _function in {
    "sum": torch.sum,
    "mean": torch.mean,
    "max amax": torch.amax,
    "min amin": torch.amin,
    "any": torch.any,
    "all": torch.all,
    "std": functools.partial(torch.std, correction=0),
    "var": functools.partial(torch.var, correction=0),
}.items():
    _implements(*_names.split())(functools.partial(_reduce, _function))


@_implements("norm")
def _norm(storage: Any, x: Any, *, axis: Any = None, keepdims: bool = False) -> Tensor:
    return _reduce(torch.linalg.vector_norm, storage, x, axis, keepdims=keepdims)


@_implements("concatenate")
def _concatenate(
    storage: Any, arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: str = ""
) -> Any:
    joined = torch.cat(_alike(storage, arrays, dtype), axis)
    return joined if out is None else out.tensor.copy_(joined)


@_implements("clip")
def _clip(storage: Any, x: Any, min: Any = None, max: Any = None) -> Any:
    if type(min) is type(max) is float and x.dtype.kind == "f":
        return x.tensor.clamp(min, max)
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


@_implements("copyto")
def _copyto(storage: Any, target: Any, values: Any, *, where: Any = True) -> None:
    new, old = storage.tensor(values, target.dtype), target.tensor
    new = new.clone() if new.untyped_storage() is old.untyped_storage() else new
    torch.where(storage.tensor(where, bool), new, old, out=old)


@_implements("take")
def _take(storage: Any, x: Any, indices: Any, axis: int) -> Any:
    return x[(*[slice(None)] * (axis % x.ndim), indices)]


@_implements("full")
def _full(
    storage: Any, shape: Any, fill_value: float, dtype: Any = None, order: str = "C", device: None = None
) -> Tensor:
    kind = TORCH_TYPES[np.result_type(fill_value if dtype is None else dtype)]
    return torch.full(np.broadcast_shapes(shape), fill_value, dtype=kind, device=storage.device)


FUNCTIONS |= {
    "shape": lambda s, x: x.shape,
    "ndim": lambda s, x: x.ndim,
    "size": lambda s, x: x.size,
    "asarray": lambda s, x, dtype=None, order="K": s.tensor(x, dtype),
    "array": lambda s, x, dtype=None, order="K": s.tensor(x, dtype).clone(),
    "copy": lambda s, x: x.copy(),
    "astype": lambda s, x, dtype: x.astype(dtype),
    "zeros": lambda s, shape, dtype=None, order="C": _full(s, shape, 0.0, dtype),
    "empty": lambda s, shape, dtype=None, order="C": _full(s, shape, 0.0, dtype),
    "ones": lambda s, shape, dtype=None, order="C": _full(s, shape, 1.0, dtype),
    "zeros_like": lambda s, x, dtype=None: _full(s, x.shape, 0, dtype or x.dtype),
    "ones_like": lambda s, x, dtype=None: _full(s, x.shape, 1, dtype or x.dtype),
    "full_like": lambda s, x, value, dtype=None: _full(s, x.shape, value, dtype or x.dtype),
    "where": lambda s, condition, x, y: torch.where(s.tensor(condition, bool), *_alike(s, (x, y))),
    "stack": lambda s, arrays, axis=0: torch.stack(_alike(s, arrays), axis),
    "hstack": lambda s, arrays, dtype=None: torch.hstack(_alike(s, arrays, dtype)),
    "column_stack": lambda s, arrays: torch.column_stack(_alike(s, arrays)),
    "einsum": lambda s, equation, *arrays: torch.einsum(equation, *_alike(s, arrays)),
    "cross": lambda s, x, y, *, axis=-1: torch.linalg.cross(
        *torch.broadcast_tensors(*_alike(s, (x, y))), dim=axis
    ),
    "reshape": lambda s, x, shape: x.reshape(shape),
    "ravel": lambda s, x: x.reshape(-1),
    "transpose": lambda s, x, axes=None: x.T if axes is None else x.transpose(axes),
    "swapaxes": lambda s, x, first, second: x.tensor.swapaxes(first, second),
    "moveaxis": lambda s, x, source, destination: x.tensor.moveaxis(source, destination),
    "squeeze": lambda s, x, axis: x.tensor.squeeze(axis),
    "expand_dims": lambda s, x, axis: x.tensor.unsqueeze(axis),
    "broadcast_to": lambda s, x, shape: x.tensor.broadcast_to(shape),
    "repeat": lambda s, x, repeats, axis: x.tensor.repeat_interleave(
        repeats if np.isscalar(repeats) else s.tensor(repeats), axis
    ),
    "roll": lambda s, x, shift, axis: x.tensor.roll(shift, axis),
    "cumsum": lambda s, x, axis: x.tensor.cumsum(axis),
    "prod": lambda s, x, axis: x.tensor.prod(axis),
    "take_along_axis": lambda s, x, indices, axis: torch.take_along_dim(s.tensor(x), s.tensor(indices), axis),
}
