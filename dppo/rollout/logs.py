"""What is logged of a group's rollout: its episodes, and the numbers in its infos. Each shard logs its own envs."""

import functools

import numpy as np

from dppo.data.rollout import Rollout
from dppo.envs.batched import Info
from dppo.envs.encoded import is_known, numeric_info
from dppo.maths.episodes import ages, episode_totals
from dppo.rollout.group import ShardGroup


def log_episodes(group: ShardGroup, rollout: Rollout, finished: np.ndarray) -> None:
    """Logs the episodes that end where `finished` `[T, B]` is true.

    It also fills in the rollout's `episodes`, and moves the shards' running totals on.
    """
    config, running = group.config, np.concatenate([shard.episodes.totals for shard in group.shards])
    running[rollout.starts[0]] = 0  # of an episode that was lost
    discounts = _discounts(config.gamma, ages(rollout.valid, rollout.ended, running[:, 0]))
    discounted = rollout.signals[..., 0] * discounts
    per_step = np.concatenate([rollout.valid[..., None], rollout.signals, discounted[..., None]], -1)
    totals, running = episode_totals(per_step, rollout.ended, running)
    counts = finished[rollout.ended]
    rollout.episodes = np.where(counts[:, None], totals[:, :-1], 0.0)
    totals, envs = totals[counts], np.nonzero(finished)[1]
    names = "length", "return", *config.cost_names, "discounted_return"
    for shard, columns in zip(group.shards, group.columns, strict=True):
        shard.episodes.totals = running[columns]
        if len(envs) and len(of_shard := totals[(envs >= columns.start) & (envs < columns.stop)]):
            for name, column in zip(names, of_shard.T, strict=True):
                shard.metrics.add(f"episode/{name}", column)


class InfoLog:
    """Steps whose infos have the same keys are kept together, so that a step costs one copy."""

    def __init__(self) -> None:
        self.by_keys: dict[tuple[str, ...], tuple[list[str], list[int | np.ndarray], list[np.ndarray]]] = {}

    def add(self, t: int | np.ndarray, info: Info) -> None:
        """`t` may give each env's own step, and then the rollout's length for one that made none."""
        if not info:
            return
        if (keys := tuple(info)) not in self.by_keys:
            numeric = list(numeric_info(info))
            self.by_keys[keys] = numeric + ["_" + key for key in numeric if "_" + key in info], [], []
        names, steps, tables = self.by_keys[keys]
        steps.append(t)
        tables.append(np.array([info[name] for name in names], np.float64))

    def tables(self, length: int, width: int) -> dict[str, np.ndarray]:
        """Each entry's `[T, B]`, with NaN where it is unknown."""
        by_name: dict[str, np.ndarray] = {}
        for names, steps, tables in self.by_keys.values():
            at = np.array(steps).reshape(len(steps), -1), np.arange(width)
            columns = dict(zip(names, np.array(tables).swapaxes(0, 1), strict=True))
            for name, values in columns.items():
                if name[:1] != "_":
                    table = by_name.setdefault(name, np.full((length + 1, width), np.nan))
                    table[at] = np.where(is_known(columns, name), values, np.nan)
        return {name: by_name[name][:-1] for name in sorted(by_name)}


def log_infos(
    group: ShardGroup, rollout: Rollout, tables: dict[str, np.ndarray], finished: np.ndarray
) -> None:
    """Over all steps, and at the ends of episodes."""
    for name, table in tables.items():
        known = rollout.valid & ~np.isnan(table)
        _add_by_shard(group, f"info/{name}", table, known)
        if len(rollout.episodes):
            _add_by_shard(group, f"final_info/{name}", table, known & finished)


def _add_by_shard(group: ShardGroup, name: str, values: np.ndarray, counted: np.ndarray) -> None:
    """values and counted are `[T, B]`."""
    samples, ends = values.T[counted.T], [0, *counted.sum(0).cumsum().tolist()]
    for shard, columns in zip(group.shards, group.columns, strict=True):
        shard.metrics.add(name, samples[ends[columns.start] : ends[columns.stop]])


def _discounts(gamma: float, steps: np.ndarray) -> np.ndarray:
    """gamma ** steps, from tables, since NumPy's power rounds by the processor. It stays put after 2^24 steps."""
    high, low = np.divmod(np.minimum(steps.astype(np.int64), 2**24 - 1), 2**12)
    return _powers(gamma**2**12)[high] * _powers(gamma)[low]


@functools.lru_cache(16)
def _powers(base: float) -> np.ndarray:
    return np.array([base**exponent for exponent in range(2**12)], float)
