"""Imports MuJoCo so that neither a broken renderer nor its warnings disturb training."""

import importlib
import logging
import os
import sys
from types import ModuleType

_log = logging.getLogger(__name__)


def import_mujoco() -> ModuleType:
    """Imports MuJoCo whatever `MUJOCO_GL` says, and sends its warnings to the debug log.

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


def _import_without_rendering() -> ModuleType:
    backend = os.environ["MUJOCO_GL"]
    os.environ["MUJOCO_GL"] = "disable"
    try:
        mujoco = importlib.import_module("mujoco")
    finally:
        os.environ["MUJOCO_GL"] = backend  # so that an attempt to render reports the real cause
    # Submodules that outlived the failed import are not attached to the new package by themselves.
    for name, module in list(sys.modules.items()):
        package, _, child = name.rpartition(".")
        if package == "mujoco":
            vars(mujoco).setdefault(child, module)
    return mujoco


def _log_warning(message: str) -> None:
    _log.debug("MuJoCo: %s", message)
