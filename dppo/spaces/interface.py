"""All that a policy must know of its env, which travels with the policy."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dppo.config import Config
from dppo.config.combinations import CONTINUOUS, MANY, MOST_ACTION_VALUES, UNBOUNDED, Facts, check_combination
from dppo.spaces import tree
from dppo.spaces.actions import ActionLayout
from dppo.spaces.observations import Obs, ObservationLayout

MASK = "mask"


@dataclass(frozen=True)
class Interface:
    observations: ObservationLayout
    actions: ActionLayout
    mask_key: str | None
    frames: int

    @classmethod
    def of(
        cls, observation_space: tree.Space, action_space: tree.Space, mask_key: str | None, config: Config
    ) -> "Interface":
        observations = ObservationLayout(observation_space, config.obs_keys, config.critic_keys)
        actions = ActionLayout(action_space)
        check_combination(config, _facts_of(actions))
        return cls(observations, actions, mask_key, config.frames)

    @classmethod
    def from_description(cls, described: dict[str, Any], config: Config) -> "Interface":
        spaces = (tree.rebuild(described[name]) for name in ("observation_space", "action_space"))
        return cls.of(next(spaces), next(spaces), described["mask_key"], config)

    def describe(self) -> dict[str, Any]:
        return {
            "observation_space": tree.describe(self.observations.space),
            "action_space": tree.describe(self.actions.space),
            "mask_key": self.mask_key,
        }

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


def _facts_of(actions: ActionLayout) -> Facts:
    count = math.prod(actions.categories)
    return {
        CONTINUOUS: bool(actions.continuous),
        UNBOUNDED: bool(actions.unbounded),
        MANY: count > MOST_ACTION_VALUES,
        "space": actions.space,
        "part": next(iter(actions.unbounded), ""),
        "count": f"{count:,}" if count < 10**18 else "far more",  # Python won't print thousands of digits
    }
