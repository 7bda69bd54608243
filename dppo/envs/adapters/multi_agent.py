"""A PettingZoo env as one Gymnasium env, with the joint observation that spaces/agents.py describes."""

import copy
import math
from collections import defaultdict
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from dppo.config import Config
from dppo.config.agent_groups import group_agents
from dppo.envs.adapters.ordinary import numbers_in, one_number
from dppo.envs.adapters.wrappers import ACTION_MASK, layers
from dppo.errors import InputError, NonFiniteError, suggest
from dppo.spaces import tree
from dppo.spaces.actions import ActionLayout
from dppo.spaces.agents import ACTED, ACTS, OBSERVATIONS, OUTCOME, PRESENT, REWARD, STATE, TERMINATED, mask_of

ByAgent = dict[Any, Any]


def has_agents(env: Any) -> bool:
    is_pettingzoos = any(cls.__module__.startswith("pettingzoo.") for cls in type(env).__mro__)
    return not isinstance(env, gymnasium.Env) and (is_pettingzoos or hasattr(env, "possible_agents"))


def as_parallel(env: Any, name: str) -> Any:
    if not hasattr(env, "agent_iter"):
        return env
    if not env.metadata.get("is_parallelizable"):
        raise InputError(
            f"{name} is a turn-based AEC env that can't be made parallel: its agents act one after another, and "
            "its metadata lacks is_parallelizable. dppo trains agents that act at the same time, as in a ParallelEnv."
        )
    from pettingzoo.utils.conversions import aec_to_parallel  # type: ignore[import-untyped]

    return aec_to_parallel(env)


def joint_env_in(env: Any) -> "JointEnv | None":
    return next((layer for layer in layers(env) if isinstance(layer, JointEnv)), None)


class JointEnv(gymnasium.Env[Any, Any]):
    """Its reward and its costs are the sums over the agents. An episode ends when no agent is left to act."""

    acting: list[bool]
    """Whether each agent acts in the next step."""
    awaits_mask: bool
    """Whether the key that the user named has yet to show in this episode."""
    steps: int
    returns: dict[str, float]
    """Each group's in the running episode."""

    def __init__(self, parallel_env: Any, config: Config, render_mode: str | None) -> None:
        self.parallel_env, self.config, self.render_mode = parallel_env, config, render_mode
        self.metadata = dict(getattr(parallel_env, "metadata", {}))
        self.possible_agents = list(getattr(parallel_env, "possible_agents", ()))
        self.names = {agent: str(agent) for agent in self.possible_agents}
        if not self.possible_agents or len(set(self.names.values())) < len(self.possible_agents):
            raise InputError(
                f"{config.env} must list in possible_agents, once each, all that can ever take part"
            )
        observed = {name: parallel_env.observation_space(agent) for agent, name in self.names.items()}
        actions = {name: parallel_env.action_space(agent) for agent, name in self.names.items()}
        # Two Dict spaces are equal in any order, but a policy's outputs go by position.
        orders = {name: [path for path, _ in tree.leaves(space)] for name, space in actions.items()}
        self.groups = group_agents(
            {name: (observed[name], actions[name], orders[name]) for name in observed}, config.agent_groups
        )
        self.group_of = {name: group for group, names in self.groups.items() for name in names}
        parts: dict[str, Any] = {OBSERVATIONS: spaces.Dict([*observed.items()])}
        if config.centralized_critic and config.critic:
            state = _state_space(parallel_env)
            parts |= {PRESENT: spaces.MultiBinary(len(observed))} if state is None else {STATE: state}
        parts[OUTCOME] = spaces.Box(-np.inf, np.inf, (4, len(observed)), np.float32)
        self.observation_space, self.action_space = (
            spaces.Dict([*parts.items()]),
            spaces.Dict([*actions.items()]),
        )
        self.parts, self.blanks = set(parts), {name: _blank(space) for name, space in observed.items()}
        self.layouts = {name: ActionLayout(space) for name, space in actions.items()}
        has_choices = any(layout.categories for layout in self.layouts.values())
        key = ACTION_MASK if config.action_mask == "auto" else config.action_mask
        self.mask_key = key if has_choices else None
        self.always_masks = config.action_mask != "auto" or any(
            key in space.spaces for space in observed.values() if isinstance(space, spaces.Dict)
        )
        self._begin([])
        if all(hasattr(type(parallel_env), method) for method in ("state_dict", "load_state_dict")):
            self.state_dict, self.load_state_dict = self._state, self._load_state

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        result = self.parallel_env.reset(seed=seed, options=options)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise InputError("the env's reset must return (observations, infos), each a dict by agent")
        observations, infos = result
        self._begin(self._living())
        if not any(self.acting):
            raise InputError(
                "after its reset the env has no agent in `agents`, so its episode could not begin"
            )
        outcome = np.zeros((4, len(self.possible_agents)), np.float32)
        outcome[ACTS] = self.acting
        self.awaits_mask = self.config.action_mask != "auto"
        masks = self._masks(observations, infos)
        self.has_masks = self.always_masks or masks is not None
        return self._observation(observations, outcome, self.acting), self._info(infos, masks)

    def step(self, action: ByAgent) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        asked = list(self.parallel_env.agents)
        result = self.parallel_env.step({agent: action[self.names[agent]] for agent in asked})
        if not (
            isinstance(result, tuple) and len(result) == 5 and all(isinstance(part, dict) for part in result)
        ):
            raise InputError(
                "the env's step must return (observations, rewards, terminations, truncations, infos), each a dict "
                "by agent"
            )
        observations, rewards, terminations, truncations, infos = result
        columns, present, was_truncated = [], [], False
        for agent, acted, is_listed in zip(self.possible_agents, self.acting, self._living(), strict=True):
            reward = float(one_number(rewards.get(agent, 0.0)))
            if not math.isfinite(reward):
                raise NonFiniteError(f"{self.config.env}: step's reward for {agent} is {reward}")
            terminated, truncated = bool(terminations.get(agent)), bool(truncations.get(agent))
            if acted and not (is_listed or terminated or truncated):
                raise InputError(
                    f"{agent} left the env's `agents` although it was neither terminated nor truncated, so it is "
                    "unknown whether its future rewards count. Set one of the two in its last step."
                )
            acts, is_cut = is_listed and not (terminated or truncated), acted and truncated and not terminated
            if acts and not acted and agent in asked:
                raise InputError(
                    f"{agent} ended, stayed in the env's `agents` and came back, so it had to act without an "
                    "observation. Take it out of `agents` for a step, or don't end it when it respawns."
                )
            if reward and not (acted or acts):
                raise InputError(
                    f"{agent} gets a reward of {reward:g} while it is absent, which no policy could learn from. Give "
                    "it none, or don't end it before its last reward, even if its actions then do nothing."
                )
            self.returns[self.group_of[self.names[agent]]] += reward
            columns.append({ACTED: acted, ACTS: acts, TERMINATED: acted and terminated, REWARD: reward})
            present.append(acts or is_cut)
            was_truncated |= is_cut
        outcome = np.array([[column[row] for column in columns] for row in range(4)], np.float32)
        self.acting, self.steps = [bool(column[ACTS]) for column in columns], self.steps + 1
        info, is_over = self._info(infos, self._masks(observations, infos)), not any(self.acting)
        if len(self.groups) > 1 and (is_over or self.steps == self.config.max_episode_steps):
            info["return"] = dict(self.returns)
        obs, total = self._observation(observations, outcome, present), sum(c[REWARD] for c in columns)
        return obs, total, is_over and not was_truncated, is_over and was_truncated, info

    def render(self) -> Any:
        return self.parallel_env.render()

    def close(self) -> None:
        self.parallel_env.close()

    def _begin(self, acting: list[bool]) -> None:
        self.acting, self.steps, self.returns = acting, 0, dict.fromkeys(self.groups, 0.0)
        self.has_masks = self.awaits_mask = False

    def _living(self) -> list[bool]:
        living = set(self.parallel_env.agents)
        for stranger in living - self.names.keys():
            raise InputError(f"the agent {stranger!r} has joined the env, and is not in its possible_agents")
        return [agent in living for agent in self.possible_agents]

    def _observation(self, observations: ByAgent, outcome: np.ndarray, present: list[bool]) -> dict[str, Any]:
        seen = dict(self.blanks)
        for (agent, name), is_present in zip(self.names.items(), present, strict=True):
            if is_present and agent not in observations:
                raise InputError(
                    f"the env gave no observation for {agent}. An agent needs one whenever it is to act, and also "
                    "when it is truncated, since its value is then bootstrapped from it."
                )
            if is_present:
                seen[name] = observations[agent]
        joint = {OBSERVATIONS: seen, OUTCOME: outcome, PRESENT: present}
        if STATE in self.parts:
            joint[STATE] = self.parallel_env.state()
        return {key: joint[key] for key in self.parts}

    def _info(self, infos: ByAgent, masks: np.ndarray | None) -> dict[str, Any]:
        """Each number is the mean over the agents that report it, and a cost is their sum."""
        by_key: dict[str, list[float]] = defaultdict(list)
        for agent in self.possible_agents:
            if info := infos.get(agent):
                for key, value in numbers_in(info, None).items():
                    by_key[key].append(float(value))
        costs = self.config.cost_keys
        merged: dict[str, Any] = {
            key: sum(values) / (1 if key in costs else len(values)) for key, values in by_key.items()
        }
        if masks is not None and not self.has_masks:
            raise InputError(
                "the env gives action masks in a step, and gave none at its reset. Give one there too, or pass "
                f"--action-mask {self.mask_key} if no agent then has a choice."
            )
        if self.has_masks and self.mask_key:
            open_masks = (np.ones(sum(layout.categories), bool) for layout in self.layouts.values())
            merged[self.mask_key] = np.concatenate([*open_masks]) if masks is None else masks
        return merged

    def _masks(self, observations: ByAgent, infos: ByAgent) -> np.ndarray | None:
        """Side by side. None if no agent that is to act has one."""
        if not (key := self.mask_key):
            return None
        choosing = [
            agent
            for agent, acts in zip(self.possible_agents, self.acting, strict=True)
            if acts and self.layouts[self.names[agent]].categories
        ]
        given = {agent: mask_of(observations.get(agent), infos.get(agent), key) for agent in choosing}
        if all(mask is None for mask in given.values()):
            if choosing and self.awaits_mask:
                holders = (observations.get(choosing[0]), infos.get(choosing[0]))
                keys = [str(name) for holder in holders if isinstance(holder, dict) for name in holder]
                raise InputError(
                    f"--action-mask: neither the first info nor the first observation of {choosing[0]} has "
                    f"{key!r}.{suggest(key, keys)}"
                )
            return None
        self.awaits_mask, found = False, map(given.get, self.possible_agents)
        return np.concatenate(
            [
                np.ones(sum(layout.categories), bool) if mask is None else layout.flat_mask(mask)
                for mask, layout in zip(found, self.layouts.values(), strict=True)
            ]
        )

    def _state(self) -> dict[str, Any]:
        ours = {
            name: getattr(self, name) for name in ("acting", "steps", "returns", "has_masks", "awaits_mask")
        }
        return copy.deepcopy(ours) | {"env": self.parallel_env.state_dict()}

    def _load_state(self, state: dict[str, Any]) -> None:
        self.parallel_env.load_state_dict(state["env"])
        vars(self).update(copy.deepcopy({name: value for name, value in state.items() if name != "env"}))


def _state_space(env: Any) -> Any:
    """None for an env without state(). One that declares no space for it is reset once, to see its shape."""
    if not _defines_state(env):
        return None
    if isinstance(declared := getattr(env, "state_space", None), gymnasium.Space):
        return declared
    env.reset(seed=0)
    try:
        state = np.asarray(env.state())
    except NotImplementedError:
        return None
    if state.dtype.kind not in "biuf":
        raise InputError("the env's state() is no array of numbers: declare its state_space")
    if state.dtype == np.uint8:
        return spaces.Box(0, 255, state.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, state.shape, np.float64)


def _defines_state(env: Any) -> bool:
    """PettingZoo's own classes all have the method, which only passes the call on or raises."""
    method = getattr(type(env), "state", None)
    if callable(method) and not method.__module__.startswith("pettingzoo.utils."):
        return True
    inner = vars(env).get("env", getattr(env, "unwrapped", env))
    return inner is not env and _defines_state(inner)


def _blank(space: tree.Space) -> Any:
    """The observation of an absent agent."""
    if (parts := tree.children(space)) is not None:
        return tree.nest(space, [_blank(part) for _, part in parts])
    if isinstance(space, spaces.Box):
        return np.clip(np.zeros(space.shape, space.dtype), space.low, space.high)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return space.start
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, space.dtype)
    (space := copy.deepcopy(space)).seed(0)
    return space.sample()
