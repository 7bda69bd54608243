"""The kernels are built once more, with warnings as errors and under AddressSanitizer and UBSan, and tested so."""

import os
import shutil
import subprocess
import sys

import pytest
import torch

from tests.support import ROOT, unavailable

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800), pytest.mark.xdist_group("sanitizers")]
SANITIZED = "gcc -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"
TESTS_OF_KERNELS = [
    "tests/kernels/test_kernels.py",
    "tests/kernels/test_operations.py",
    "tests/kernels/test_formulas.py",
    "tests/nets/test_layers.py",
    "tests/algorithms/test_own_losses.py::test_large_networks_learn_as_in_torch",
    "tests/algorithms/test_update.py::test_the_kernels_act_learn_and_log_as_torch_does",
    "tests/algorithms/test_value_methods.py::test_the_kernels_follow_autograd",
    "tests/algorithms/test_continuous_q.py::test_the_kernel_trains_as_autograd_does",
]
OVERRUN = """
import numpy as np
from dppo.kernels.library import address, library
rows, total = np.ones(2000, np.float32), np.zeros(1999, np.int64)
library().add_rows(address(rows), 1, 2000, 1.0, address(total))
"""


def build(folder, compiler):
    if not shutil.which("gcc"):
        unavailable("needs gcc")
    for name in ("dppo", "tests", "examples"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.so"))
    for name in ("setup.py", "setup.cfg", "README.md"):
        shutil.copy(ROOT / name, folder)
    done = run(folder, "setup.py", "build_ext", "--inplace", "--parallel", "2", CC=compiler)
    assert done.returncode == 0, done.stderr


def run(folder, *arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(folder)} | variables
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    build(folder := tmp_path_factory.mktemp("sanitized"), SANITIZED)
    # The C++ library must be loaded at once too, or the sanitizer fails at torch's first exception.
    libraries = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so.6")
    ]
    variables = {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": "detect_leaks=0"}
    return lambda *arguments, **more: run(folder, *arguments, **variables | more)


def test_the_usual_build_has_no_warning(tmp_path):
    build(tmp_path, "gcc -Werror")
    assert list(tmp_path.glob("dppo/kernels/*.so"))


def test_the_sanitizer_sees_a_write_past_an_array(sanitized):
    assert "heap-buffer-overflow" in sanitized("-c", OVERRUN).stderr


@pytest.mark.parametrize("capability", sorted({"avx2", torch.backends.cpu.get_cpu_capability().lower()}))
def test_the_kernels_tests_pass_under_the_sanitizers(sanitized, capability):
    done = sanitized("-m", "pytest", "-n0", "-qs", *TESTS_OF_KERNELS, ATEN_CPU_CAPABILITY=capability)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
