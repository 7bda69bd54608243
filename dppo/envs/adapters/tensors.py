"""A tensor env, which takes and returns torch tensors, as the rest of dppo uses it.

Probes, evaluation and replays see it through NumPy. Training sees it through arrays that stay on its device.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from dppo.device.array import DeviceArray
from dppo.device.storage import HOST, Array, DeviceStorage, Storage
from dppo.envs.batched import BatchedEnv, Info, Step
from dppo.envs.encoded import EncodedEnv, missing_cost
from dppo.errors import InputError
from dppo.spaces.observations import Obs

_DECLARED = (
    "num_envs observation_space action_space max_episode_steps reseeds independent takes_reset_options critic_keys "
    "render_fps state_dict resume_at"
)


def takes_tensors(env: BatchedEnv) -> bool:
    return isinstance(getattr(env, "device", None), str | torch.device)


class TensorAdapter(BatchedEnv):
    """Takes and returns the arrays of a storage."""

    def __init__(self, inner: Any, storage: Storage = HOST) -> None:
        self.inner, self.storage = inner, storage
        self.with_constants = (
            storage if isinstance(storage, DeviceStorage) else DeviceStorage(inner.device, True)
        )
        """A storage on the env's device."""
        self.env_device = self.with_constants.tensor_device
        vars(self).update({name: getattr(inner, name) for name in _DECLARED.split() if hasattr(inner, name)})
        if hasattr(inner, "load_state_dict"):
            self.load_state_dict = self._load_state
        if hasattr(inner, "compute_reward"):
            self.compute_reward = self._compute_reward

    def reset(self, mask: Array, seeds: Array) -> tuple[Any, Info]:
        self.inner.reset_options = self.reset_options
        obs, info = self.inner.reset(*self._tensors((mask, seeds)))
        return self._arrays(obs, "reset's observation"), self._info(info)

    def step(self, actions: Any, active: Array = None) -> Step:
        step = self.inner.step(*self._tensors((actions, active)))
        if not isinstance(step, Step):
            raise InputError(
                f"the step of {type(self.inner).__name__} must return a dppo.Step(obs, reward, terminated, "
                f"truncated, info), and returns a {type(step).__name__}"
            )
        if self.storage is HOST:
            self.inner.check_faults()
        flags = {name: getattr(step, name) for name in ("terminated", "truncated", "valid")}
        given = {name: values for name, values in flags.items() if values is not None}
        masks = {name: self._per_env(values, name).astype(bool, copy=False) for name, values in given.items()}
        obs, reward = self._arrays(step.obs, "step's observation"), self._per_env(step.reward, "reward")
        return Step(obs, reward, info=self._info(step.info), **masks)

    def render(self) -> Any:
        return tree_map_only(Tensor, HOST.of, self.inner.render())

    def close(self) -> None:
        self.inner.close()

    def _compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return HOST.of(self.inner.compute_reward(*self._tensors((achieved_goal, desired_goal)), info))

    def _load_state(self, state: Any) -> None:
        """A checkpoint gives tensors back on the CPU."""
        self.inner.load_state_dict(tree_map_only(Tensor, lambda tensor: tensor.to(self.env_device), state))

    def _tensors(self, arrays: Any) -> Any:
        """Copies, which the env may keep or change."""
        return tree_map_only(
            (np.ndarray, DeviceArray), lambda array: self.with_constants.put(array.copy()).tensor, arrays
        )

    def _arrays(self, values: Any, what: str) -> Any:
        if isinstance(values, Mapping):
            return {key: self._arrays(part, what) for key, part in values.items()}
        if isinstance(values, tuple):
            return tuple(self._arrays(part, what) for part in values)
        if not isinstance(values, Tensor) or values.device != self.env_device:
            found = f"on {values.device}" if isinstance(values, Tensor) else f"a {type(values).__name__}"
            raise InputError(
                f"{type(self.inner).__name__} has the device {self.env_device}, so it must return tensors there, "
                f"and its {what} is {found}. An env that takes and returns NumPy arrays must have no attribute "
                "named device."
            )
        return self.storage.of(values.float() if values.dtype is torch.bfloat16 else values)

    def _per_env(self, values: Any, name: str) -> Array:
        array = self._arrays(values, f"step's {name}")
        if array.shape not in ((self.num_envs,), (self.num_envs, 1)):
            raise InputError(
                f"the {name} of {type(self.inner).__name__}'s step has the shape {array.shape}, and must have one "
                f"value for each of its {self.num_envs} envs"
            )
        return array.reshape(-1)

    def _info(self, info: Info) -> Info:
        return {
            key: self._arrays(value, f"info[{key!r}]") if isinstance(value, Tensor) else value
            for key, value in info.items()
        }


class DeviceEncodedEnv(EncodedEnv):
    """Stands in for an `EncodedEnv` of a tensor env during one rollout. It reads nothing, and so checks nothing."""

    def __init__(self, encoded: EncodedEnv, storage: DeviceStorage) -> None:
        assert isinstance(encoded.env, TensorAdapter)
        adapter = TensorAdapter(encoded.env.inner, storage)
        super().__init__(adapter, encoded.interface, encoded.cost_keys, encoded.name)
        self.storage, self.everyone = storage, np.ones(self.num_envs, bool, like=storage.like)
        self.obs: Any = {name: storage.put(values) for name, values in encoded.obs.items()}

    def check_actions(self, actions: Array) -> None:
        pass

    def checked(self, frame: Obs, rows: Array, call: str) -> Obs:
        return frame

    def _may_hold(self, mask: Array) -> bool:
        return True

    def _action_masks(self, info: Info, rows: Array) -> Array:
        key, choices = self.interface.mask_key, sum(self.interface.actions.categories)
        if key not in info:
            return np.ones((self.num_envs, choices), bool, like=self.storage.like)
        if not isinstance(masks := info[key], DeviceArray):
            raise InputError(
                f"the action mask of the tensor env {self.name} must be one tensor, [envs, {choices}]"
            )
        masks = masks.reshape(self.num_envs, choices).astype(bool)
        return masks | ~info[f"_{key}"][:, None] if f"_{key}" in info else masks

    def _signals(self, reward: Array, info: Info, valid: Array) -> Array:
        costs = []
        for key in self.cost_keys:
            if key not in info:
                raise missing_cost(self.name, key, info)
            costs.append(np.where(info.get(f"_{key}", True), info[key].reshape(-1), np.nan))
        signals = np.stack([reward, *costs], 1)
        return signals if valid is self.everyone else np.where(valid[:, None], signals, 0)
