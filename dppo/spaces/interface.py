"""All that a policy must know of its env, which travels with the policy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from dppo.config import Config
from dppo.config.algorithms import BUILT_IN, Traits
from dppo.config.refusals import (
    CONTINUOUS,
    DISCRETE,
    MANY,
    MOST_ACTION_VALUES,
    NON_VECTORS,
    SEVERAL,
    UNBOUNDED,
    Facts,
    check_options,
)
from dppo.spaces import tree
from dppo.spaces.actions import ActionLayout
from dppo.spaces.mirror import Mirrors
from dppo.spaces.observations import Obs, ObservationLayout

MASK = "mask"


@dataclass(frozen=True)
class GoalUse:
    """How an env's compute_reward and compute_terminated must be called."""

    shape: tuple[int, ...]
    """The shape of a goal, as those methods take it."""
    is_wrapped: bool = False
    """Whether the policy sees the goals in other units."""
    info: tuple[tuple[tuple[str, ...], tuple[int, ...], Any], ...] = ()
    """If they read the info: the path, shape and type of each of its entries."""
    takes_batches: bool = True
    ends_at_goal: bool = False
    ends_in_batches: bool = True

    @property
    def size_of_facts(self) -> int:
        """How many numbers a step must record: both goals in the env's units, and the info."""
        sizes = [math.prod(shape) for _, shape, _ in self.info]
        return 2 * math.prod(self.shape) + sum(sizes) if self.is_wrapped or self.info else 0


@dataclass(frozen=True)
class Interface:
    observations: ObservationLayout
    actions: ActionLayout
    mask_key: str | None
    frames: int
    env_critic_keys: tuple[str, ...] = ()
    """The parts of an observation that the env itself keeps for the critics."""
    robot: dict[str, Any] | None = None
    """For a MujocoTask: its joints, gains and observation layout."""
    model_record: dict[str, Any] | None = None
    """For an env with a model file of the user's: that model's checksums."""
    mask_source: Literal["info", "observation", "method"] = "info"
    """Where the env gives its action masks. Those of a method reach dppo in the info."""
    env_device: str | None = None
    """The device of a tensor env in this launch."""
    mirrors: Mirrors | None = None
    """Set only with --symmetry."""
    has_wide_numbers: bool = False
    """Whether its first observation held numbers of more than 32 bits."""
    wrapper_normalizes: bool = False
    """Whether a wrapper of the env standardizes its observations."""
    goals: GoalUse | None = None
    """Set only with --her."""
    code: dict[str, str] | None = None
    """The digest of each file of the user's own code."""
    part_names: dict[str, list[str]] | None = None
    """For an env with a MuJoCo model: its joints and its actuators, in their order."""
    agent_groups: dict[str, list[str]] | None = None
    """For an env with several agents, whose spaces are then the joint ones: those that share each policy."""
    agents: Sequence[str] = ()
    """For one such group: its agents, in the order of their numbers."""

    @classmethod
    def of(
        cls,
        observation_space: tree.Space,
        action_space: tree.Space,
        mask_key: str | None,
        config: Config,
        env_critic_keys: Sequence[str] = (),
    ) -> "Interface":
        """What the user names with --obs-keys is the actor's, whatever the env says."""
        kept = tuple(key for key in env_critic_keys if key not in config.obs_keys)
        hidden = (*config.critic_keys, *kept)
        observations = ObservationLayout(observation_space, config.obs_keys, hidden, config.env_corrections)
        actions = ActionLayout(action_space, rounds=BUILT_IN.get(config.algo, Traits()).continuous_q)
        are_vectors = all(field.kind == "vector" for field in observations.fields.values())
        check_options(config, {**action_facts(actions), NON_VECTORS: not are_vectors})
        return cls(observations, actions, mask_key, config.frames, kept)

    @classmethod
    def from_description(cls, described: dict[str, Any], config: Config) -> "Interface":
        both = (tree.rebuild(described[name]) for name in ("observation_space", "action_space"))
        critic_keys = described.get("critic_keys", ())
        interface = cls.of(next(both), next(both), described["mask_key"], config, critic_keys)
        interface.observations.load_rescalings(described.get("rescalings", {}))
        optional = ("robot", "model_record", "mask_source", "code", "part_names", "agent_groups", "agents")
        return replace(interface, **{name: described[name] for name in optional if name in described})

    def describe(self) -> dict[str, Any]:
        record = self.model_record and self.model_record | {"file": Path(self.model_record["file"]).name}
        optional: dict[str, Any] = {
            "critic_keys": self.env_critic_keys,
            "robot": self.robot,
            "model_record": record,
            "code": self.code,
            "rescalings": self.observations.rescalings,
            "part_names": self.part_names,
            "agent_groups": self.agent_groups,
            "agents": self.agents,
        }
        optional |= {"mask_source": self.mask_source} if self.mask_source != "info" else {}
        return {
            "observation_space": tree.describe(self.observations.space),
            "action_space": tree.describe(self.actions.space),
            "mask_key": self.mask_key,
        } | {name: value for name, value in optional.items() if value}

    @property
    def mask_note(self) -> str | None:
        places = {place: f"{place}[{self.mask_key!r}]" for place in ("info", "observation")}
        places["method"] = "the env's action_masks()"
        if self.agent_groups:
            places["info"] = f"each agent's {self.mask_key!r}"
        return self.mask_key and f"actions are masked by {places[self.mask_source]}"

    @property
    def agent_notes(self) -> list[str]:
        """Who shares a policy, and what the critics see."""
        if not self.agent_groups:
            return []
        parts = getattr(self.observations.space, "spaces", {})
        seen = "state()" if "state" in parts else "all agents' observations" if "present" in parts else None
        groups = (f"the policy {name}: {', '.join(agents)}" for name, agents in self.agent_groups.items())
        return [
            *groups,
            f"critics also see {seen} (MAPPO)" if seen else "each agent learns from what it sees (IPPO)",
        ]

    @property
    def split_notes(self) -> list[str]:
        """For a simulator of the user's that keeps some observations for the critics: who sees which."""
        fields, parts = self.observations.fields, getattr(self.observations.space, "spaces", ())
        if self.robot or not self.env_device or len(parts) < 2:
            return []
        used = {str(part.path[0]): name for name, field in fields.items() for part in field.parts}
        seen = [key for key, name in used.items() if name in self.observations.actor_fields]
        hidden = [key for key in used if key not in seen]
        return [
            f"the actor sees {', '.join(seen)}" + f"; the critics also see {', '.join(hidden)}" * bool(hidden)
        ]

    def signature(self) -> str:
        """Equal for envs on which the same networks can run."""
        fields = {name: (f.shape, sum(f.categories)) for name, f in self.observations.fields.items()}
        return f"observations {fields}, actions {self.actions.continuous} + {self.actions.categories}"

    def first_window(self, frame: Obs) -> Obs:
        """Fields `[B, ...]` -> `[B, frames, ...]`. An episode's first observation fills the window."""
        return {name: values[:, None].repeat(self.frames, 1) for name, values in frame.items()}

    def next_window(self, window: Obs, frame: Obs) -> Obs:
        if self.frames == 1:
            return {name: values[:, None] for name, values in frame.items()}
        return {
            name: np.concatenate([window[name][:, 1:], new[:, None]], axis=1) for name, new in frame.items()
        }


def action_facts(actions: ActionLayout) -> Facts:
    count = math.prod(actions.categories)
    return {
        CONTINUOUS: bool(actions.continuous),
        DISCRETE: bool(actions.categories),
        SEVERAL: bool(actions.categories) and not isinstance(actions.space, spaces.Discrete),
        UNBOUNDED: bool(actions.unbounded),
        MANY: count > MOST_ACTION_VALUES,
        "space": " ".join(str(actions.space).split()),
        "part": next(iter(actions.unbounded), ""),
        "count": f"{count:,}" if count < 10**18 else "far more",  # Python won't print thousands of digits
    }
