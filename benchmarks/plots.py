"""Draws the figures of docs/results.md from the saved results: python -m benchmarks.plots"""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from benchmarks import common
from benchmarks.learning import read_results
from benchmarks.suites import DELIBERATION_COSTS, LIMIT

FIGURES = common.ROOT / "docs" / "figures"
CONTROLLERS = {"PID": "#0072B2", "Lagrangian": "#D55E00"}
PANELS = {
    "episode/return_mean": "Episode return",
    "episode/cost_mean": "Episode cost",
    "cost/multiplier": "Multiplier",
}


def save(figure: Any, name: str) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    FIGURES.mkdir(exist_ok=True)
    figure.savefig(FIGURES / name, dpi=110)


def controllers() -> None:
    figure, panels = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    results = read_results("controllers")
    for name, colour in CONTROLLERS.items():
        runs = list(results[name].values())
        label = f"{name}: total excess {np.mean([run['excess_cost'] for run in runs]):,.0f}"
        for axes, (metric, title) in zip(panels, PANELS.items(), strict=True):
            curves = np.array([run["curves"][metric].split() for run in runs], float)
            steps = (np.arange(curves.shape[1]) + 0.5) / curves.shape[1] * runs[0]["steps"] / 1e6
            known = np.isfinite(curves).all(0)  # episodes end together, so some stretches have none
            steps, curves = steps[known], curves[:, known]
            axes.plot(steps, curves.mean(0), color=colour, label=label)
            axes.fill_between(steps, curves.min(0), curves.max(0), color=colour, alpha=0.18, linewidth=0)
            axes.set(xlabel="Million steps", ylabel=title)
    panels[1].axhline(LIMIT["cost_limit"], color="black", linestyle="--", linewidth=1, label="Limit")
    panels[1].legend(frameon=False)
    figure.suptitle(f"HalfCheetah-v5 under a velocity limit: mean and range of {len(runs)} seeds")
    save(figure, "pid.png")


def deliberation() -> None:
    figure, axes = plt.subplots(figsize=(5, 3.4), layout="constrained")
    results = read_results("options")
    durations = np.array(
        [[r["duration"] for r in results[f"Four rooms, cost {c}"].values()] for c in DELIBERATION_COSTS]
    )
    labels = [str(cost) for cost in DELIBERATION_COSTS]
    axes.plot(labels, durations.mean(1), color=CONTROLLERS["PID"])
    axes.plot(labels, durations, "o", color=CONTROLLERS["PID"], alpha=0.5)
    axes.set(
        xlabel="Deliberation cost",
        ylabel="Steps that an option lasts",
        title="Four rooms: mean and seeds",
        ylim=0,
    )
    save(figure, "deliberation.png")


if __name__ == "__main__":
    controllers()
    deliberation()
