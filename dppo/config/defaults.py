"""The preset files: for each algorithm, its own defaults and tuned settings by env."""

import functools
import tomllib
from importlib import resources
from typing import Any

from dppo.config.algorithms import BUILT_IN

ATARI = "ALE/*"
ATARI_PREPROCESSING = {"atari": True, "frames": 4, "reward_clip": 1.0, "evaluation_step_limit": 27_000}
"""For every algorithm. The emulator ends a game after that many steps, which are half an hour."""


@functools.cache
def preset_tables(algo: str) -> dict[str, dict[str, Any]]:
    if algo not in BUILT_IN:
        return {}
    file = resources.files("dppo.config") / "presets" / f"{BUILT_IN[algo].presets}.toml"
    return tomllib.loads(file.read_text("utf-8"))


def algorithm_defaults(algo: str) -> dict[str, Any]:
    """They are part of what the algorithm is, so they hold without presets too."""
    return preset_tables(algo).get("default", {})
