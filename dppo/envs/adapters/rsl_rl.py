"""An env of rsl_rl's VecEnv protocol, as Isaac Lab and mjlab make them, as a tensor env."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from dppo.envs.batched import CUT_SHORT, BatchedEnv, Info, Step
from dppo.errors import InputError

_PRIVILEGED = re.compile("critic|privileged|teacher", re.IGNORECASE)
_COUNTER = "common_step_counter"  # the curricula of mjlab and Isaac Lab follow it
_PROTOCOL = ("get_observations", "num_actions", "num_envs", "device", "step")
Groups = dict[str, Tensor]


def is_vec_env(env: Any) -> bool:
    """Also true of an env that was meant to be one: it has a part of the protocol and no spaces."""
    has = [hasattr(env, "get_observations"), hasattr(env, "num_actions")]
    return all(has) or (any(has) and not hasattr(env, "observation_space"))


class OwnGenerators:
    """Such envs draw from torch's global generators. Each gets states of its own, so that no other disturbs it."""

    def __init__(self, seed: int, device: str) -> None:
        self.generators = [torch.default_generator]
        if (index := torch.device(device).index) is not None:
            torch.cuda.init()
            self.generators.append(torch.cuda.default_generators[index])
        self.states = [torch.Generator(rng.device).manual_seed(seed).get_state() for rng in self.generators]

    @contextmanager
    def __call__(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for index, generator in enumerate(self.generators):
            previous = generator.get_state()
            generator.set_state(self.states[index])
            self.states[index] = previous


class VecEnvAdapter(BatchedEnv):
    """It resets its envs inside `step`, so only the first reset, and one for each rollout, is a real one."""

    reseeds = False

    def __init__(
        self,
        env: Any,
        generators: OwnGenerators,
        resets_are_whole: bool,
        staggers: bool = False,
        lent: int = 0,
    ) -> None:
        """With `lent`, the env outlives this adapter, which shows only so many of its envs."""
        if missing := [name for name in _PROTOCOL if not hasattr(env, name)]:
            raise InputError(f"{type(env).__name__} looks like a VecEnv of rsl_rl, but has no {missing[0]}")
        self.env, self.generators = env, generators
        self.resets_are_whole, self.is_lent = resets_are_whole, bool(lent)
        self.num_envs, self.device = lent or env.num_envs, env.device
        if resets_are_whole and not hasattr(env, "reset"):
            raise InputError(f"--reset-mode rollout needs a reset(), and {type(env).__name__} has none")
        self.needs_reset = True
        with generators():
            self.obs = self._groups(env.get_observations())
        privileged = tuple(name for name in self.obs if _PRIVILEGED.search(name))
        self.critic_keys = privileged if len(privileged) < len(self.obs) else privileged[1:]
        self.observation_space = spaces.Dict([(name, _box(group)) for name, group in self.obs.items()])
        self.action_space = spaces.Box(-np.inf, np.inf, (env.num_actions,), np.float32)
        self.max_episode_steps = int(torch.as_tensor(getattr(env, "max_episode_length", 0)).max()) or None
        can_stagger = self.max_episode_steps and hasattr(env, "episode_length_buf") and not resets_are_whole
        self.staggers = bool(staggers and can_stagger)
        self.is_aged = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        """Whether each env's episode began at an age above zero."""
        self._core = core = getattr(env, "unwrapped", env)
        self._counter_owner = core if hasattr(core, _COUNTER) else None
        if hasattr(env, "state_dict") and hasattr(env, "load_state_dict"):
            self.state_dict, self.load_state_dict = self._state, self._load_state

    @torch.no_grad()
    def reset(self, mask: Any, seeds: Any) -> tuple[Groups, Info]:
        if self.needs_reset or self.resets_are_whole:
            with self.generators():
                if hasattr(self.env, "reset"):
                    self.env.reset()
                    self.obs = self._groups(self.env.get_observations())
                if self.staggers:  # the first episodes seem to be of any age, and so end at different steps
                    ages = self.env.episode_length_buf
                    drawn = torch.randint(self.max_episode_steps or 1, ages.shape, device=ages.device)
                    self.env.episode_length_buf = drawn.to(ages.dtype)
                    self.is_aged = drawn[: self.num_envs].to(self.device) > 0
        self.needs_reset = False
        return self.obs, {}

    def resume_at(self, steps: int) -> None:
        self.needs_reset = True
        if self._counter_owner is not None:
            setattr(self._counter_owner, _COUNTER, steps)

    @torch.no_grad()
    def step(self, actions: Tensor, active: Any = None) -> Step:
        if unused := self.env.num_envs - self.num_envs:
            actions = torch.cat([actions, actions.new_zeros(unused, actions.shape[1])])
        with self.generators():
            outcome = self.env.step(actions)
        if len(outcome) != 4:
            raise InputError(
                f"the step of {type(self.env).__name__} must return observations, rewards, dones and extras, and "
                f"returns {len(outcome)} values"
            )
        obs, reward, dones, extras = outcome
        extras = {key: value for key, value in extras.items() if value is not None}
        before, self.obs = self.obs, self._groups(obs, extras)
        shown = slice(self.num_envs)
        ended = dones.reshape(-1)[shown].bool()
        truncated = (
            ended & extras["time_outs"].reshape(-1)[shown].bool() if "time_outs" in extras else ended & False
        )
        # Without a final observation, the last one that was seen is the nearest.
        finals = self._groups(extras["final_obs"]) if "final_obs" in extras else before
        seen = {
            name: torch.where(ended.view(-1, *[1] * (group.ndim - 1)), finals.get(name, before[name]), group)
            for name, group in self.obs.items()
        }
        info = self._info(extras)
        if self.staggers:
            info[CUT_SHORT], self.is_aged = truncated & self.is_aged, self.is_aged & ~ended
        return Step(seen, reward[shown], ended & ~truncated, truncated, info)

    def has_picture(self, can_choose_mode: bool) -> bool:
        is_on = can_choose_mode or getattr(self._core, "render_mode", None) == "rgb_array"
        return is_on and hasattr(self._core, "render") and not self.is_lent

    def render(self) -> Any:
        """The protocol has no pictures, but mjlab's env under its wrapper does."""
        return self._core.render() if hasattr(self._core, "render") else None

    def close(self) -> None:
        if hasattr(self.env, "close") and not self.is_lent:
            self.env.close()

    def _groups(self, obs: Any, extras: Mapping[str, Any] | None = None) -> Groups:
        """Copies. Before rsl_rl 3, the actor's observation came alone, and the other groups in the extras."""
        obs, extras = obs if isinstance(obs, tuple) else (obs, extras or {})
        groups = {**extras.get("observations", {}), "policy": obs} if isinstance(obs, Tensor) else obs
        if nested := [name for name, group in groups.items() if not isinstance(group, Tensor)]:
            raise InputError(f"the observation group {nested[0]!r} must be one tensor: concatenate its terms")
        return {name: group[: self.num_envs].clone() for name, group in groups.items()}

    def _info(self, extras: Mapping[str, Any]) -> Info:
        """Tensors with a number for each env, and the means that the env wants logged."""
        info = {
            key: value[: self.num_envs].clone()
            for key, value in extras.items()
            if isinstance(value, Tensor) and value.shape == (self.env.num_envs,) and key != "time_outs"
        }
        for key, value in extras.get("log", extras.get("episode", {})).items():
            if isinstance(value, Tensor) and not value.is_cpu:
                info[key.lstrip("/")] = value.float().mean().expand(self.num_envs)
            elif not isinstance(value, str | Mapping | None):
                info[key.lstrip("/")] = np.full(self.num_envs, float(torch.as_tensor(value).float().mean()))  # type: ignore[assignment]
        return info

    def _state(self) -> dict[str, Any]:
        generators = [state.numpy() for state in self.generators.states]
        steps = int(getattr(self._counter_owner, _COUNTER, 0))
        ours = {"obs": self.obs, "generators": generators, "steps": steps, "is_aged": self.is_aged}
        return {"env": self.env.state_dict()} | ours

    def _load_state(self, state: dict[str, Any]) -> None:
        if self._counter_owner is not None and "steps" in state:
            setattr(self._counter_owner, _COUNTER, state["steps"])
        self.env.load_state_dict(state["env"])
        self.obs, self.is_aged = state["obs"], state.get("is_aged", torch.zeros_like(self.is_aged))
        for index, saved in zip(range(len(self.generators.states)), state["generators"], strict=False):
            self.generators.states[index] = torch.from_numpy(saved)


def _box(values: Tensor) -> spaces.Box:
    if values.dtype is torch.uint8:
        return spaces.Box(0, 255, tuple(values.shape[1:]), np.uint8)
    return spaces.Box(-np.inf, np.inf, tuple(values.shape[1:]), np.float32)
