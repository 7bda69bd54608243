"""What a launch ran on, saved with the run."""

import platform
import socket
import subprocess
import sys
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from dppo.version import VERSION

_PACKAGES = ("torch", "numpy", "scipy", "gymnasium", "mujoco", "mpi4py")


def describe_launch(ranks: int, device: str) -> dict[str, Any]:
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "host": socket.gethostname(),
        "ranks": ranks,
        "device": device,
        "processor": processor(),
        "command": sys.argv,
        "folder": str(Path.cwd()),
        "versions": versions(),
        "commit": _commit(Path.cwd()),
        "dppo_commit": _commit(Path(__file__).parent)
        if (Path(__file__).parents[2] / ".git").exists()
        else None,
    }


def versions() -> dict[str, str]:
    return {"dppo": VERSION, "python": platform.python_version()} | {
        name: metadata.version(name) for name in _PACKAGES
    }


def processor() -> str:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = []
    return next(
        (line.partition(":")[2].strip() for line in lines if line.startswith("model name")),
        platform.machine(),
    )


def _commit(folder: Path) -> str | None:
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return (
            subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=2).stdout.strip()
            or None
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
