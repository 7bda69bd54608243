"""The numbers in a rollout's infos, logged over all steps and at the ends of episodes."""

import numpy as np

from dppo.envs.batched import Info
from dppo.envs.encoded import is_known, numeric_info
from dppo.parallel.statistics import MetricAccumulator


class InfoLog:
    """Steps whose infos have the same keys are grouped, so that a step costs one copy."""

    def __init__(self) -> None:
        self.groups: dict[tuple[str, ...], tuple[list[str], list[int], list[np.ndarray]]] = {}

    def add(self, t: int, info: Info) -> None:
        if not info:
            return
        if (keys := tuple(info)) not in self.groups:
            numeric = list(numeric_info(info))
            self.groups[keys] = numeric + ["_" + key for key in numeric if "_" + key in info], [], []
        names, steps, tables = self.groups[keys]
        steps.append(t)
        tables.append(np.array([info[name] for name in names], np.float64))

    def log(self, metrics: MetricAccumulator, valid: np.ndarray, ended: np.ndarray) -> None:
        """valid and ended are `[T, B]`."""
        for names, steps, tables in self.groups.values():
            columns = dict(zip(names, np.stack(tables, 1), strict=True))
            for name, values in columns.items():
                if name[:1] != "_":
                    known = valid[steps] & is_known(columns, name)
                    metrics.add(f"info/{name}", values[known])
                    metrics.add(f"final_info/{name}", values[known & ended[steps]])
