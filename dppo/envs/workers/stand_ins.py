"""What looks into ordinary envs, for envs that are in workers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dppo.envs.batched import Info
from dppo.envs.goals import Goals
from dppo.envs.resuming.carryover import Carryover, Snapshots
from dppo.envs.workers import hosted
from dppo.envs.workers.batch import WorkerEnvs
from dppo.envs.workers.hosted import MASK_OF_ONE, ROWS_OF_ONE
from dppo.spaces.interface import GoalUse


class WorkerCarryover(Carryover):
    """Each env has a `Carryover` in its worker. The states are as without workers, so that a run can change over."""

    def __init__(self, simulator: WorkerEnvs) -> None:
        self.simulator = simulator

    def before_reset(self, mask: np.ndarray) -> dict[int, Snapshots]:
        return {}

    def after_reset(self, *_: Any) -> None:
        pass

    def state_dict(self, rows: slice, common: Any = None) -> dict[str, Any] | None:
        states = [self._call(row, "state_dict", ROWS_OF_ONE) for row in range(rows.start, rows.stop)]
        if not states[0]:
            return None
        return states[0] | {
            "first_seeds": np.concatenate([state["first_seeds"] for state in states]),
            "envs": [state["envs"][0] for state in states],
            "common_by_env": [state["common"] for state in states],
        }

    def restore(self, state: Mapping[str, Any], rows: slice) -> None:
        for place, row in enumerate(range(rows.start, rows.stop)):
            self._call(row, "restore", _of_env(state, place), ROWS_OF_ONE)

    def restore_common(self, state: Mapping[str, Any], rows: slice) -> None:
        for place, row in enumerate(range(rows.start, rows.stop)):
            self._call(row, "restore_common", _of_env(state, place), ROWS_OF_ONE)

    def _call(self, row: int, method: str, *arguments: Any) -> Any:
        call = hosted.on_carryover, (row, method, *arguments)
        return self.simulator.ask(row, call, changes_the_env=method != "state_dict")


def _of_env(state: Mapping[str, Any], place: int) -> dict[str, Any]:
    common = state["common_by_env"][place] if "common_by_env" in state else state["common"]
    return {"envs": state["envs"][place : place + 1], "common": common}


class WorkerGoals(Goals):
    def facts_of_step(self, raw: Any, info: Info, rows: np.ndarray) -> np.ndarray:
        facts = np.zeros((len(rows), self.use.size_of_facts))
        for row in np.flatnonzero(rows).tolist():
            facts[row] = self._call(row, "facts_of_step", None, {}, MASK_OF_ONE)[0]
        return facts

    def rewards(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> np.ndarray:
        return self._call(0, "rewards", achieved, desired, infos)

    def endings(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> np.ndarray:
        return self._call(0, "endings", achieved, desired, infos)

    def _call(self, row: int, method: str, *arguments: Any) -> np.ndarray:
        return np.asarray(self.simulator.beside_env(row, _on_goals, self.name, self.use, method, *arguments))


def _on_goals(batch: Any, name: str, use: GoalUse, method: str, *arguments: Any) -> Any:
    return getattr(Goals(batch, name, use), method)(*arguments)
