"""Loads the compiled kernels, and declares the functions of c/ to ctypes."""

import ctypes
import functools
import platform
import zlib
from ctypes import c_char_p, c_double, c_int64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import torch

Call = ctypes.CFUNCTYPE(c_int64, c_int64, ctypes.POINTER(c_void_p))
_TYPES = {"i": c_int64, "d": c_double, "p": c_void_p, "s": c_char_p, "c": Call, "v": None}
"""By the letters used below: an integer, a double, a pointer, a string, a call of torch, and nothing."""
_FUNCTIONS = {  # the result, and the arguments
    "operation_names": "s ",
    "run": "i pppic",
    "recur": "v iiiippppppppp",
    "recur_backward": "v iiiippppppppp",
    "add_rows": "d piidp",
    "add_digits": "i piip",
    "move_towards": "v ippd",
    "mean_of": "v ipddp",
    "sum_of_squares": "d ip",
    "adam_update": "v ippppddddd",
    "formula_operation_names": "s ",
    "formula_register_size": "i ",
    "run_formulas": "v ipip",
    "hashed_uniforms": "v iippp",
}


class Unavailable(Exception):
    """Says why there are no kernels."""


@functools.cache
def library() -> ctypes.CDLL:
    """The build for this processor. Every build gives the same bits."""
    folder, variant = Path(__file__).parent, "plain"
    if platform.machine() == "x86_64":
        variant = torch.backends.cpu.get_cpu_capability().lower()
        if variant not in ("avx2", "avx512"):
            raise Unavailable("the kernels need a processor with AVX2")
    try:
        loaded = ctypes.CDLL(str(folder / f"_{variant}.so"))
    except OSError as error:
        raise Unavailable(
            f"the kernels can't be loaded ({error}); install dppo again to build them"
        ) from None
    loaded.source_checksum.restype = c_int64
    source = b"".join(map(Path.read_bytes, sorted(folder.glob("c/*.[ch]"))))
    if loaded.source_checksum() != zlib.crc32(source):
        raise Unavailable("the kernels are older than their source; install dppo again to build them")
    for name, letters in _FUNCTIONS.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = _TYPES[letters[0]], [_TYPES[letter] for letter in letters[2:]]
    return loaded


@functools.cache
def why_unavailable() -> str | None:
    try:
        library()
    except Unavailable as error:
        return str(error)
    return None


def is_available() -> bool:
    return not why_unavailable()


_address_of, _first_byte = ctypes.addressof, ctypes.c_char.from_buffer


def address(values: Any) -> int:
    """Of a tensor, or of an array of NumPy's or Python's. The caller holds it for as long as the address is in use."""
    if type(values) is torch.Tensor:
        assert values.is_contiguous()
        return values.data_ptr()
    try:  # a third of the time that NumPy's own way takes
        return _address_of(_first_byte(values))
    except (TypeError, ValueError):  # it is read-only or empty
        values = np.asarray(values)
        assert values.flags.c_contiguous
        return values.ctypes.data


@functools.cache
def operation_names() -> tuple[list[str], list[str]]:
    """Those that work on each entry, and the others. An operation's number is its place among them all."""
    elementwise, others = library().operation_names().decode().split("|")
    return elementwise.split(), others.split()
