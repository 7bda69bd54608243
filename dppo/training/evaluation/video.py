"""Films one episode."""

import math
import os
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from dppo.envs.rendering import RenderingError, choose_backend, release_renderer, render_frame
from dppo.errors import InputError
from dppo.parallel.watchdog import beat
from dppo.runs.disk import why_unwritable

__all__ = ["RenderingError", "check_destination", "record", "write"]

MAX_FPS = 30
_FORMATS = {".mp4": "mp4", ".gif": "gif"}

Act = Callable[[Any, dict[str, Any]], Any]
"""From an observation and its info to an action."""


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"A video's name must end in {' or '.join(_FORMATS)}, which {path} does not.")
    if os.path.isdir(path):
        raise InputError(f"A video can't be written to {path}, which is a folder.")
    if cause := why_unwritable(path.absolute().parent):
        raise InputError(f"A video can't be written to {path}: {cause}.")


def record(env: gymnasium.Env[Any, Any], act: Act, path: Path, seed: int, seconds: float) -> None:
    """Plays an episode, or its first `seconds`, in an `rgb_array` env and writes it at real-time speed.

    The file appears whole or not at all. Raises `RenderingError` if the env can't be rendered.
    """
    check_destination(path)
    choose_backend()
    steps_per_second = Fraction(float(env.metadata.get("render_fps") or MAX_FPS)).limit_denominator(1000)
    stride = math.ceil(steps_per_second / MAX_FPS)
    fps = steps_per_second / stride
    try:
        write(_play(env, act, seed, stride, most_frames=max(1.0, seconds * fps)), fps, path)
    finally:
        release_renderer(env)


def write(frames: Iterator[np.ndarray], fps: Fraction, path: Path) -> None:
    from dppo.training.evaluation.encoding import encode  # a run without videos needs no PyAV

    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        first = next(frames)  # an env that can't render fails here, before anything is written
        path.parent.mkdir(parents=True, exist_ok=True)
        encode(first, frames, fps, partial, _FORMATS[path.suffix.lower()])
        partial.replace(path)
    finally:
        if partial.exists():
            partial.unlink()


def _play(
    env: gymnasium.Env[Any, Any], act: Act, seed: int, stride: int, most_frames: float
) -> Iterator[np.ndarray]:
    """The first state, the state after every `stride` steps, and the last."""
    obs, info = env.reset(seed=seed)
    yield render_frame(env)
    frames, ended = 1, False
    while not ended and frames + 1 <= most_frames:
        for _ in range(stride):
            beat()
            obs, *_, terminated, truncated, info = env.step(act(obs, info))  # a cost may follow the reward
            if ended := bool(terminated or truncated):
                break
        yield render_frame(env)
        frames += 1
