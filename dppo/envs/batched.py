"""The interface through which dppo steps many copies of an env."""

import logging
from abc import ABC, abstractmethod
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar

import gymnasium
import numpy as np

from dppo.plugins import explain

Info = dict[str, Any]
"""Arrays `[num_envs, ...]` by key. As in Gymnasium, an entry `_key` marks the envs that have `key`."""

Closable = TypeVar("Closable")
log = logging.getLogger(__name__)
CUT_SHORT = "cut short by staggering"
"""The entry of an info by which a simulator that staggers itself marks the endings that count as no episode."""


@dataclass
class Step:
    """One step of every env. All arrays have the envs as their first axis."""

    obs: Any
    """Where an episode ended, its final observation."""
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: Info = field(default_factory=dict)
    valid: np.ndarray | None = None
    """False where the step was no transition but only began the next episode. None if all are valid."""


class BatchedEnv(ABC):
    """Copies of one env, which never reset themselves.

    The spaces are those of a single env. Observations and actions are nested like their space, with
    an array `[num_envs, ...]` at each leaf. dppo copies what it keeps, so buffers may be reused.

    To resume, dppo replays the running episodes from their seeds and actions. A subclass can spare it
    that by defining `state_dict()` and `load_state_dict(state)` over arrays, numbers, lists and dicts.

    One with an attribute `device` is a tensor env: every array that it takes or returns is a torch tensor there.
    In training, its `reset` follows every step, also with an empty mask, so that the host never waits for the device.
    """

    num_envs: int
    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]

    max_episode_steps: int | None = None
    """The time limit that `step` applies, if there is one."""

    reseeds: bool = True
    """Whether an episode follows from its seed alone. If not, restoring replays the whole history."""

    independent: bool = False
    """Whether an env gets the same bits from its episodes' seeds and its actions, whatever envs are beside it.

    A rank then steps all its shards in one batch. Each value in `state_dict` must have an entry for each env.
    """

    reset_options: dict[str, Any] | None = None
    """What a curriculum wants of the episodes that `reset` is about to start. dppo sets it."""

    takes_reset_options: bool = False
    """Whether `reset` reads `reset_options`."""

    critic_keys: tuple[str, ...] = ()
    """Parts of a Dict observation that only the critics see, beside those that `--critic-keys` names."""

    reset_every: int = 1
    """For a tensor env that saves its state: training on its device calls `reset` only after every so many steps.

    An env whose episode has ended is not `active` until then, and gives no samples.
    """

    render_fps: float | None = None
    """Steps in a second of simulated time, so that videos play at the true speed."""

    @abstractmethod
    def reset(self, mask: np.ndarray, seeds: np.ndarray) -> tuple[Any, Info]:
        """Starts an episode from `seeds[i]` in each env where `mask[i]`; other rows of the result are ignored."""

    @abstractmethod
    def step(self, actions: Any, active: np.ndarray | None = None) -> Step:
        """Steps the envs. Those outside `active` are reset before their rows are used again."""

    def resume_at(self, steps: int) -> None:  # noqa: B027
        """Tells a new simulator how many steps each env has made in the run, for a curriculum that counts them.

        It comes before the first reset in evaluation, and in a resume that has to start new episodes.
        """

    def check_faults(self) -> None:  # noqa: B027
        """A tensor env may read its device here, and raise for a fault. It is called at least once a rollout."""

    def render(self) -> Any:
        """Define it to get videos: a picture of the first env, uint8 `[height, width, 3]`."""
        return None

    def close(self) -> None:  # noqa: B027
        """Releases the simulator."""


class closing_env(nullcontext[Closable]):
    def __exit__(self, *_: object) -> None:
        close_env(self.enter_result)


def tensor_device(env: BatchedEnv) -> Any:
    """That of a tensor env behind its adapter, and None for any other. Asking so loads no torch."""
    return getattr(env, "env_device", None) if hasattr(env, "with_constants") else None


def close_env(env: Any) -> None:
    """Its work is done, so a failure is only a warning."""
    try:
        env.close()
    except (Exception, SystemExit) as error:
        log.warning("closing the env raised %s", explain(error))
