"""Loads the compiled kernels, and declares the structs and functions of c/ to ctypes."""

import ctypes
import functools
import platform
import zlib
from ctypes import c_double, c_int64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import torch

_TYPES = {"i": c_int64, "d": c_double, "p": c_void_p, "v": None}
"""By the letters used below: an integer, a double, a pointer, and nothing."""
_FUNCTIONS = {  # the result, and the arguments
    "source_checksum": "i ",
    "transpose": "v pi",
    "recur": "v pp",
    "recur_backward": "v ppp",
    "run_tower": "v piippppp",
    "log_probs": "v pippp",
    "sample": "v pippp",
    "sample_bounded": "v pipppp",
    "standardize": "v iipppdp",
    "policy_gradients": "v ppipppipi",
    "q_gradients": "v pippppipip",
    "actor_gradients": "v pipppppip",
    "add_rows": "d piidp",
    "add_digits": "i piip",
    "adam_update": "v ippppdddd",
}


def _struct(fields: str) -> Any:
    pairs = (field.split(":") for field in fields.split())
    return type("Struct", (ctypes.Structure,), {"_fields_": [(name, _TYPES[kind]) for name, kind in pairs]})


Linear = _struct(
    "inputs:i outputs:i weight:p bias:p transposed:p weight_offset:i bias_offset:i "
    "gain:p shift:p gain_offset:i shift_offset:i"
)
Recurrence = _struct("from_state:p steps:i width:i keep:p gates:p own_gates:p before:p after:p")
Tower = _struct("depth:i activation:i has_memory:i heads:i layers:p")
Policy = _struct("continuous:i choices:i outputs:i categories:p log_std:p log_std_offset:i")
LossSettings = _struct(
    "is_clipped:i clip:d value_clip:d policy_coef:d value_coef:d entropy_coef:d sigma_penalty:d"
)
RolloutBuffer = _struct(
    "towers:p tower_count:i objectives:i chunk_steps:i policy:p inputs:p states:p returns:p old_values:p "
    "actions:p old_log_probs:p advantages:p starts:p masks:p"
)
ActorLoss = _struct("actor:p critics:p policy:p critic_count:i is_twin:p weights:p temperature:d")
ACTIVATIONS = ("tanh", "relu", "elu")
MOST_LAYERS = 32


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
    if loaded.source_checksum() != zlib.crc32(
        b"".join(map(Path.read_bytes, sorted(folder.glob("c/*.[ch]"))))
    ):
        raise Unavailable("the kernels are older than their source; install dppo again to build them")
    for name, letters in _FUNCTIONS.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = _TYPES[letters[0]], [_TYPES[letter] for letter in letters[2:]]
    return loaded


_dtype = functools.cache(np.dtype)


def address(values: Any, dtype: str = "float32") -> int:
    """Of an array or a tensor. The caller keeps the values alive for as long as the address is in use."""
    if isinstance(values, np.ndarray):
        if values.dtype == _dtype(dtype) and (flags := values.flags).c_contiguous:
            if flags.writeable and values.size:  # a third of the time that NumPy's own way takes
                return ctypes.addressof(ctypes.c_char.from_buffer(values))  # type: ignore[arg-type]
            return values.ctypes.data
    elif values.dtype is getattr(torch, dtype) and values.is_contiguous() and values.is_cpu:
        return values.data_ptr()
    raise ValueError(f"a kernel takes contiguous {dtype}, and got {values.dtype} of the shape {values.shape}")


def aligned(count: int) -> np.ndarray:
    """float32 `[count]`, starting on a cache line."""
    return torch.zeros(count).numpy()
