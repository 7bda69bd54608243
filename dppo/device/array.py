"""A tensor behind NumPy's interface, so that buffers, returns and robot terms are written once for any device.

NumPy hands its calls to such an array (NEP 13, 18 and 35), and the results have NumPy's types. A NumPy operand is
uploaded. A call that `functions.py` lacks runs on the host, which is correct but makes the host wait for the device.
"""

import inspect
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from torch import Tensor
from torch.utils._pytree import tree_map_only

from dppo.device.functions import FUNCTIONS, METHODS, NUMPY_TYPES, TORCH_TYPES, UFUNCS

_IN_PLACE = frozenset(("add", "subtract", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor"))


class DeviceArray(NDArrayOperatorsMixin):
    __slots__ = ("storage", "tensor")

    def __init__(self, tensor: Tensor, storage: Any) -> None:
        """`storage` is the `DeviceStorage` that made it."""
        self.tensor, self.storage = tensor, storage

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def dtype(self) -> np.dtype:
        return NUMPY_TYPES[self.tensor.dtype]

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def size(self) -> int:
        return self.tensor.numel()

    @property
    def nbytes(self) -> int:
        return self.tensor.nbytes

    @property
    def T(self) -> "DeviceArray":
        return self.transpose()

    def astype(self, dtype: Any, order: str = "K", copy: bool = True) -> "DeviceArray":
        layout = torch.contiguous_format if copy else torch.preserve_format
        return self._of(self.tensor.to(TORCH_TYPES[np.dtype(dtype)], copy=copy, memory_format=layout))

    def copy(self, order: str = "C") -> "DeviceArray":
        return self.astype(self.dtype)

    def view(self, dtype: Any = None) -> "DeviceArray":
        return self if dtype is None else self._of(self.tensor.view(TORCH_TYPES[np.dtype(dtype)]))

    def reshape(self, *shape: Any) -> "DeviceArray":
        return self._of(self.tensor.reshape(*shape))

    def transpose(self, *axes: Any) -> "DeviceArray":
        return self._of(self.tensor.permute(*axes or [tuple(reversed(range(self.ndim)))]))

    def setflags(self, write: bool) -> None:
        """A tensor can't be made read-only."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(getattr(np, name), self) if name in METHODS else getattr(self._host_copy(), name)

    def __len__(self) -> int:
        return len(self.tensor)

    def __iter__(self) -> Iterator["DeviceArray"]:
        return map(self._of, self.tensor.unbind())

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __repr__(self) -> str:
        return f"DeviceArray({self.tensor})"

    def __getitem__(self, index: Any) -> "DeviceArray":
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, slice) and (part.step or 1) < 0 for part in parts):  # torch has no such view
            return self.storage.put(np.asarray(self)[index])
        return self._of(self.tensor[self._index(parts)])

    def __setitem__(self, index: Any, values: Any) -> None:
        parts = index if isinstance(index, tuple) else (index,)
        if np.isscalar(values) and isinstance(index, DeviceArray) and index.dtype == bool:
            self.tensor.masked_fill_(index.tensor[(..., *[None] * (self.ndim - index.ndim))], values)  # type: ignore[arg-type]
            return
        new = self.storage.tensor(values, self.dtype)
        at, may_overlap = self._index(parts), new.untyped_storage() is self.tensor.untyped_storage()
        is_scatter = any(isinstance(part, Tensor) and part.dtype is not torch.bool for part in at)
        if is_scatter and new.numel() > 1 and (1 in new.shape or new.ndim < self.ndim):
            # On deterministic CUDA, torch before 2.8 fails an assertion if the values must be broadcast.
            new = new.expand_as(self.tensor[at]).contiguous()
        self.tensor[at] = new.clone() if may_overlap else new

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        self.storage.reads += 1
        return np.array(self.tensor.cpu().numpy(), dtype, copy=self.tensor.is_cpu or None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (out,) = options.get("out", (None,))[:1]
        if method != "__call__" or ufunc.__name__ not in UFUNCS or options.keys() - {"out"}:
            return self._on_host(getattr(ufunc, method), inputs, options)
        types = _resolved_types(ufunc, tuple(map(_type_of, inputs)))
        function, operands = UFUNCS[ufunc.__name__], [*map(self.storage.tensor, inputs, types)]
        if out is inputs[0] and out.dtype == types[0] == types[-1] and ufunc.__name__ in _IN_PLACE:
            first, *others = operands
            if not any(other.untyped_storage() is first.untyped_storage() for other in others):
                function(*operands, out=first)
                return out
        result = self._of(function(*operands))
        if out is None:
            return result
        out[...] = result
        return out

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if not _is_implemented(function.__name__, len(arguments), tuple(options)):
            return self._on_host(function, arguments, options)
        result = FUNCTIONS[function.__name__](self.storage, *arguments, **options)
        return self._of(result) if isinstance(result, Tensor) else result

    def _of(self, tensor: Tensor) -> "DeviceArray":
        return DeviceArray(tensor, self.storage)

    def _host_copy(self) -> np.ndarray:
        """Read-only, so that a call that works in place fails, and doesn't change only this copy."""
        values = np.asarray(self)
        values.setflags(write=False)
        return values

    def _on_host(self, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
        if "out" in options or function.__name__ in ("at", "put", "place", "putmask", "put_along_axis"):
            raise TypeError(f"this use of NumPy's {function.__name__} can't write into an array on a device")
        arguments, options = tree_map_only(DeviceArray, DeviceArray._host_copy, (arguments, options))
        return tree_map_only(np.ndarray, self.storage.put, function(*arguments, **options))

    def _index(self, parts: tuple[Any, ...]) -> tuple[Any, ...]:
        """A mask of the host becomes indices there, since torch would wait for the device to count it."""
        index: list[Any] = []
        for part in parts:
            if isinstance(part, DeviceArray):
                self.storage.reads += part.dtype == bool
                index.append(part.tensor)
            elif isinstance(part, np.ndarray | list | tuple):
                array = np.asarray(part)
                columns = array.nonzero() if array.dtype == bool else [array]
                index += [self.storage.tensor(column, np.int64) for column in columns]
            else:
                index.append(part)
        # NumPy moves the indexed axes to the front if a slice lies between an array and a number. torch doesn't.
        places = [place for place, part in enumerate(index) if isinstance(part, Tensor | int | np.integer)]
        if any(isinstance(part, Tensor) for part in index) and places[-1] - places[0] >= len(places):
            for place in places:
                if not isinstance(index[place], Tensor):
                    index[place] = self.storage.tensor(index[place], np.int64)[None]
        return tuple(index)


@cache
def _is_implemented(name: str, arguments: int, options: tuple[str, ...]) -> bool:
    try:
        inspect.signature(FUNCTIONS[name]).bind(*range(1 + arguments), **dict.fromkeys(options))
    except (KeyError, TypeError):  # an unknown function, or an unknown option of a known one
        return False
    return True


def _type_of(operand: Any) -> Any:
    """A Python number gives way to the array's type."""
    if type(operand) in (int, float):
        return type(operand)
    return operand.dtype if hasattr(operand, "dtype") else np.asarray(operand).dtype


@cache
def _resolved_types(ufunc: np.ufunc, types: tuple[Any, ...]) -> tuple[np.dtype, ...]:
    return ufunc.resolve_dtypes((*types, None))
