"""Config: all groups of options as one checked object, and what follows from them."""

import dataclasses
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dppo.config import groups
from dppo.config.algorithms import algorithm_defaults
from dppo.config.bodies import body_names
from dppo.config.options import UNSET, Option, options_of
from dppo.config.refusals import check_options
from dppo.config.values import convert
from dppo.credentials import hidden

_OF_PID = ("pid_kp", "pid_ki", "pid_kd", "pid_delay", "pid_smoothing", "cost_ema")


@dataclass(frozen=True, kw_only=True)
class Config(
    groups.RunOptions,
    groups.EnvOptions,
    groups.NetworkOptions,
    groups.UpdateOptions,
    groups.TargetOptions,
    groups.OptionCriticOptions,
    groups.ValueOptions,
    groups.ExplorationOptions,
    groups.MultiTaskOptions,
    groups.MultiAgentOptions,
    groups.ConstraintOptions,
    groups.CuriosityOptions,
    groups.ReportOptions,
    groups.LaunchOptions,
):
    """A complete, checked set of options. Values may be given as people type them: `steps="1M"`."""

    def __post_init__(self) -> None:
        algo = "ppo" if self.algo is UNSET else convert(OPTIONS["algo"], self.algo, "algo")
        defaults = algorithm_defaults(algo)
        if any(getattr(self, name) is not UNSET for name in _OF_PID):
            defaults = {**defaults, "multiplier": ("pid",)}
        for name, declared in OPTIONS.items():
            given = getattr(self, name)
            value = defaults.get(name, declared.default) if given is UNSET else given
            object.__setattr__(self, name, convert(declared, value, name))
        # Hiding the secrets once has later messages scrubbed of them.
        hidden([self.env_kwargs, *(getattr(self, name) for name in CODE_OPTIONS)])
        check_options(self)

    @property
    def batch_size(self) -> int:
        return self.num_envs * self.rollout_steps * (len(self.envs) or 1)

    @property
    def task_label(self) -> str:
        return str(hidden(self.env or " + ".join(self.envs)))

    def by_body(self) -> dict[str, "Config"]:
        """Each body as a run of one env, with its own seed and its share of the steps. A lone env has no name."""
        if not self.envs:
            return {"": self}
        lists = [name for name, o in OPTIONS.items() if o.is_list and o.group is groups.ExplorationOptions]
        return {
            body: self.replace(
                env=self.envs[index],
                envs=(),
                bodies=None,
                agents=None,
                multi_task="heads",
                seed=self.seed_of_body(index),
                steps=max(1, self.steps // len(self.envs)),
                **{name: self.item_of(name, index) for name in lists},
            )
            for index, body in enumerate(self.bodies or body_names(self.envs))
        }

    def seed_of_body(self, index: int) -> int:
        return zlib.crc32(f"{self.seed} {index}".encode())

    @property
    def constraint_keys(self) -> tuple[str, ...]:
        return self.cost_keys if self.cost_limit else ()

    @property
    def cost_names(self) -> tuple[str, ...]:
        """What the constraints are called in metrics."""
        return tuple(key if key == "cost" else f"cost/{key}" for key in self.constraint_keys)

    def item_of(self, name: str, index: int, default: Any = None) -> Any:
        """One constraint's or body's value of an option that takes one value for all, or one each."""
        values = getattr(self, name)
        return default if values is None else values[index % len(values)]

    @property
    def acts_greedily(self) -> bool:
        return self.evaluation == "greedy" or (self.evaluation == "auto" and not self.cost_limit)

    def replace(self, **changes: Any) -> "Config":
        return dataclasses.replace(self, **changes)

    def saved_values(self) -> dict[str, Any]:
        """The options that belong to the run rather than to one launch."""
        return {name: getattr(self, name) for name in OPTIONS if not OPTIONS[name].rules.per_launch}


OPTIONS: dict[str, Option] = options_of(Config)
CODE_OPTIONS = [name for name, option in OPTIONS.items() if option.rules.code]
EARLIER_VALUES = {
    name: option.rules.earlier for name, option in OPTIONS.items() if option.rules.earlier is not None
}
"""What a stored run has for the options that are newer than it, where that is not their default."""


RENAMED = {"numpy_path": "kernels"}
"""The options that stored runs know by another name."""


def migrated(saved: Mapping[str, Any]) -> dict[str, Any]:
    """A stored run's options under today's names."""
    return {RENAMED.get(name, name): value for name, value in saved.items()}


def stored_config(saved: Mapping[str, Any]) -> Config:
    """A stored run's, which behaves as it was trained even if it is older than some options."""
    return Config(**{**EARLIER_VALUES, **migrated(saved)})
