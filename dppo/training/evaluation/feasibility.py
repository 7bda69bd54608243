"""Whether a policy keeps its cost limits, judged on enough new episodes to know."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dppo.config import Config
from dppo.training.evaluation.episodes import Episodes, joined

FIRST_LOOK = 32
"""The episodes that a trial begins with. Each later look has twice as many."""
_ERRORS = 2.7
"""Standard errors by which the mean must lie below the limit: about 99% sure over the looks that can pass."""
_HOPE = 2.0
"""Standard errors by which the episodes so far may have made a policy look worse than it is."""


@dataclass(frozen=True)
class _Size:
    """A number of episodes, or more if they are short: a rare cost shows only in many."""

    episodes: int
    steps: int
    share_of_training: float
    """So that a slow simulator, which is trained for few steps, also gets short trials."""

    def of(self, played: Episodes, trained_steps: int) -> int:
        steps = min(self.steps, self.share_of_training * trained_steps)
        return max(self.episodes, math.ceil(steps / played.totals[:, 0].mean()))


_LEAST, _MOST = _Size(64, 20_000, 0.1), _Size(256, 250_000, 0.25)


def verdict(played: Episodes, config: Config, trained_steps: int) -> bool | None:
    """None if these episodes can't tell."""
    mean, spread, count = _excess(played, config)
    if np.isnan(mean).any() or count < FIRST_LOOK:
        return None
    margin = _ERRORS * spread / np.sqrt(count)
    if (mean - margin > 0).any():
        return False
    return True if count >= _LEAST.of(played, trained_steps) and (mean + margin <= 0).all() else None


def could_pass(played: Episodes, config: Config, trained_steps: int, errors: float = _HOPE) -> bool:
    """Whether the longest trial could show it, if the mean so far were too high by this many standard errors."""
    mean, spread, count = _excess(played, config)
    hoped = mean - errors * spread / np.sqrt(count)
    return bool((hoped + _ERRORS * spread / np.sqrt(_MOST.of(played, trained_steps)) <= 0).all())


def could_earn(played: Episodes, wanted: float, errors: float = _HOPE) -> bool:
    """Whether the mean return could be that high."""
    returns = played.totals[:, 1]
    return bool(returns.mean() + errors * returns.std() / np.sqrt(max(len(returns) - 1, 1)) >= wanted)


def trial(
    play: Callable[[int], Episodes],
    config: Config,
    trained_steps: int,
    could_win: Callable[[Episodes], bool] = lambda _: True,
) -> Episodes:
    """Has new episodes played until they tell, or until more of them would hardly help."""
    played = play(FIRST_LOOK)
    while (count := len(played.cut)) < (most := _MOST.of(played, trained_steps)):
        is_open = verdict(played, config, trained_steps) is None
        if not (is_open and could_pass(played, config, trained_steps) and could_win(played)):
            break
        played = joined([played, play(min(count, most - count))])
    return played


def _excess(played: Episodes, config: Config) -> tuple[np.ndarray, np.ndarray, int]:
    """For each constraint, the mean and the spread of what an episode costs beyond its limit; and their number."""
    lengths, costs = played.totals[:, :1], played.totals[:, 2:]
    indices = range(len(config.cost_names))
    limits = np.array([config.item_of("cost_limit", index) for index in indices])
    is_per_step = np.array([config.item_of("cost_per", index) == "step" for index in indices])
    excess = costs - limits * np.where(is_per_step, lengths, 1.0)
    excess[played.cut[:, None] & ~is_per_step] = np.nan  # what the whole episode would cost is unknown
    return excess.mean(0), excess.std(0, ddof=int(len(excess) > 1)), len(excess)
