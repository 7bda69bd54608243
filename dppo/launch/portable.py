"""Holds torch to the code that every x86-64 processor with AVX2 runs alike."""

import os
import sys

from dppo.errors import InputError

# MKL heeds no other choice of code on an AMD processor.
VARIABLES = {"MKL_CBWR": "COMPATIBLE", "ATEN_CPU_CAPABILITY": "avx2"}


def pin_torch() -> None:
    """It lasts as long as the process, since torch reads these once."""
    if "torch" in sys.modules and not VARIABLES.items() <= os.environ.items():
        settings = " ".join(f"{name}={value}" for name, value in VARIABLES.items())
        raise InputError(
            f"--portable must take effect before torch is imported. Use the dppo command, or start Python "
            f"with {settings}."
        )
    os.environ.update(VARIABLES)
