"""A batched env as the networks see it: encoded, windowed, masked and checked for NaN."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dppo.envs.batched import BatchedEnv, Info
from dppo.errors import InputError, NonFiniteError, TrainingError, suggest
from dppo.parallel.watchdog import beat
from dppo.spaces.interface import MASK, Interface
from dppo.spaces.observations import Obs, all_finite


@dataclass
class EncodedStep:
    """One step of B envs. Rows that are not `valid` are zero."""

    signals: np.ndarray
    """`[B, 1 + costs]`: the reward, then each cost."""
    terminated: np.ndarray
    ended: np.ndarray
    valid: np.ndarray
    info: Info


class EncodedEnv:
    """`obs` holds fields `[B, frames, ...]` and the action mask; each call replaces its arrays."""

    def __init__(
        self, env: BatchedEnv, interface: Interface, cost_keys: Sequence[str], name: str, first_index: int = 0
    ) -> None:
        self.env, self.interface, self.cost_keys = env, interface, cost_keys
        self.name, self.first_index = name, first_index
        self.num_envs = env.num_envs
        self.everyone = np.ones(env.num_envs, bool)
        self.obs: Obs = {}
        self.raw: Any = None
        """The latest observations as the env gave them."""

    def reset(self, mask: np.ndarray, seeds: np.ndarray) -> None:
        raw, info = self.env.reset(mask, seeds)
        frame = self.checked(self.interface.observations.encode(raw), mask, "reset")
        self._update(self.interface.first_window(frame), raw, info, mask)

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> EncodedStep:
        """actions `[B, size]`, as ActionLayout decodes them. `obs` then shows final observations too."""
        self.check_actions(actions)
        beat()
        step = self.env.step(self.interface.actions.decode(actions), active)
        stepped = self.everyone if active is None else active
        frame = self.checked(self.interface.observations.encode(step.obs), stepped, "step")
        self._update(self.interface.next_window(self.obs, frame), step.obs, step.info, stepped)
        valid = stepped
        if step.valid is not None:
            valid = stepped & step.valid
            if self._may_hold(began := stepped & ~valid):
                self._update(self.interface.first_window(frame), step.obs, step.info, began)
        terminated = np.logical_and(step.terminated, valid)
        ended = np.logical_or(step.terminated, step.truncated)
        if valid is not self.everyone:
            ended &= valid
        return EncodedStep(self._signals(step.reward, step.info, valid), terminated, ended, valid, step.info)

    def check_actions(self, actions: np.ndarray) -> None:
        if not all_finite(actions):
            raise NonFiniteError("the policy's action is not finite")

    def check_signals(self, signals: np.ndarray) -> None:
        if not all_finite(signals):
            row, column = np.argwhere(~np.isfinite(signals))[0]
            field = f"info[{self.cost_keys[column - 1]!r}]" if column else "reward"
            raise NonFiniteError(f"{self._label(row)}: step's {field} is {signals[row, column]}")

    def _may_hold(self, mask: np.ndarray) -> bool:
        return bool(mask.any())

    def _update(self, window: Obs, raw: Any, info: Info, rows: np.ndarray) -> None:
        if self.interface.mask_key:
            source = raw if self.interface.mask_source == "observation" else info
            window[MASK] = self._action_masks(source, rows)
        if rows is not self.everyone and self.obs:
            others = ~rows
            for name, values in window.items():
                np.copyto(values.T, self.obs[name].T, where=others)
        self.obs, self.raw = window, raw

    def _action_masks(self, info: Info, rows: np.ndarray) -> np.ndarray:
        """An env that gives no mask allows everything."""
        key, layout = self.interface.mask_key, self.interface.actions
        masks = np.ones((self.num_envs, sum(layout.categories)), bool)
        if key in info:
            for row in np.flatnonzero(rows & info.get(f"_{key}", True)):
                masks[row] = layout.flat_mask(info[key][row])
        return masks

    def _signals(self, reward: np.ndarray, info: Info, valid: np.ndarray) -> np.ndarray:
        signals = np.zeros((self.num_envs, 1 + len(self.cost_keys)))
        signals[:, 0] = np.asarray(reward).ravel()
        for column, key in enumerate(self.cost_keys, 1):
            if key in info and ("_" + key not in info or info["_" + key][valid].all()):
                signals[:, column] = np.ravel(info[key])
            elif valid.any():
                raise missing_cost(self.name, key, info)
        if valid is not self.everyone:
            signals[~valid] = 0
        self.check_signals(signals)
        return signals

    def checked(self, frame: Obs, rows: np.ndarray, call: str) -> Obs:
        if not self.interface.observations.find_fault(frame):
            return frame
        used = {name: values[rows] for name, values in frame.items()}  # the other rows may hold anything
        if fault := self.interface.observations.find_fault(used):
            error = TrainingError if fault[1].endswith("space") else NonFiniteError
            raise error(f"{self._label(np.flatnonzero(rows)[fault[0]])}: {call}'s {fault[1]}")
        return frame

    def _label(self, row: int) -> str:
        return f"env {self.first_index + row} of {self.name}"


def numeric_info(info: Info) -> Info:
    """The entries that hold one number for each env."""
    return {
        key: values
        for key, values in info.items()
        if key[:1] != "_"
        and isinstance(getattr(values, "dtype", None), np.dtype)  # an array, also one on a device
        and values.ndim == 1
        and values.dtype.kind in "biuf"
    }


def is_known(info: Info, key: str) -> np.ndarray:
    """Where an entry has a number to log. The numbers of a step whose physics diverged are only placeholders."""
    is_sound = key == "diverged" or np.equal(info.get("diverged", 0), 0)
    return np.isfinite(info[key]) & np.not_equal(info.get("_" + key, 1), 0) & is_sound


def missing_cost(env_name: str, key: str, info: Info) -> InputError:
    known = [name for name in numeric_info(info) if name != key]
    return InputError(
        f"{env_name} has no number {key!r} in the info of a step, and a cost must be there at every step."
        f"{suggest(key, known)} Its other numbers: {', '.join(known) or 'none'}. Name the cost with --cost-keys."
    )
