"""Imports MuJoCo so that neither a broken renderer nor its warnings disturb training."""

import importlib.util
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

_log = logging.getLogger(__name__)
_shown: set[str] = set()


def import_mujoco() -> ModuleType:
    """Imports MuJoCo whatever `MUJOCO_GL` says, and sends its warnings to the log.

    Left alone, MuJoCo prints each warning and appends it to `MUJOCO_LOG.TXT` in the working directory.
    """
    try:
        mujoco = importlib.import_module("mujoco")
    except Exception:  # a missing GL library surfaces as almost any type of error
        if "MUJOCO_GL" not in os.environ:
            raise
        mujoco = _import_without_rendering()
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_log_warning)
    return mujoco


def why_too_old() -> str | None:
    """None if the installed MuJoCo has batched physics."""
    version = import_mujoco().__version__
    if importlib.util.find_spec("mujoco.batch"):
        return None
    return f"MuJoCo {version} has no batched physics, which came with 3.17"


@contextmanager
def without_warnings() -> Iterator[None]:
    """For a trial, which reports what goes wrong in its own words."""
    mujoco = import_mujoco()
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)


def _import_without_rendering() -> ModuleType:
    backend = os.environ["MUJOCO_GL"]
    os.environ["MUJOCO_GL"] = "disable"
    try:
        mujoco = importlib.import_module("mujoco")
    finally:
        os.environ["MUJOCO_GL"] = backend  # an attempt to render then reports the real cause
    # Submodules that outlived the failed import are not attached to the new package by themselves.
    for name, module in list(sys.modules.items()):
        package, _, child = name.rpartition(".")
        if package == "mujoco":
            vars(mujoco).setdefault(child, module)
    return mujoco


def _log_warning(message: str) -> None:
    """A simulation's warnings end with its time. Each kind is shown once; remarks on a model's file are not."""
    kind = re.sub(r"[\d.]+", "", message)
    is_news = "Time =" in message and kind not in _shown
    _shown.add(kind)
    _log.log(logging.WARNING if is_news else logging.DEBUG, "MuJoCo: %s", message)
