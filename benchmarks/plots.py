"""Draws the figures of the README and of docs/results.md from the saved results: python -m benchmarks.plots

The pictures of agents need the runs that `python -m benchmarks.learning untuned --only HalfCheetah` and
`python -m benchmarks.robots quadruped --repeats 1` leave behind.
"""

from typing import Any

import gymnasium
import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

import dppo
from benchmarks import common, constraints, robots
from benchmarks.learning import folder_of, read_results
from benchmarks.suites import DELIBERATION_COSTS, LIMIT
from dppo.envs import rendering
from dppo.envs.mujoco import import_mujoco
from dppo.robots.joystick import Joystick

FIGURES = common.ROOT / "docs" / "figures"
BLUE, ORANGE = "#0072B2", "#D55E00"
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


def draw_curves(axes: Any, runs: list[dict[str, Any]], metric: str, colour: str, label: str = "") -> None:
    """The mean and the range of the runs."""
    curves = np.array([run["curves"][metric].split() for run in runs], float)
    steps = (np.arange(curves.shape[1]) + 0.5) / curves.shape[1] * runs[0]["steps"] / 1e6
    known = np.isfinite(curves).all(0)  # episodes end together, so some stretches have none
    steps, curves = steps[known], curves[:, known]
    axes.plot(steps, curves.mean(0), color=colour, label=label)
    axes.fill_between(steps, curves.min(0), curves.max(0), color=colour, alpha=0.18, linewidth=0)
    axes.set(xlabel="Million steps", ylabel=PANELS[metric])


def strides(policy: dppo.Policy, count: int) -> list[np.ndarray]:
    """Successive frames from the middle of an episode."""
    rendering.choose_backend()
    import_mujoco()
    env = gymnasium.make(policy.config.env, render_mode="rgb_array", width=360, height=300)
    rendering.make_cheap(env)
    obs, frames = env.reset(seed=0)[0], []
    for step in range(500 + count):
        obs = env.step(policy.act(obs))[0]
        if step >= 500:
            frames.append(rendering.render_frame(env)[60:260, 60:300])
    rendering.release_renderer(env)
    return frames


def agent() -> None:
    figure, (film, axes) = plt.subplots(1, 2, figsize=(10, 3.2), width_ratios=(6, 5), layout="constrained")
    frames = strides(dppo.load_policy(folder_of("untuned", "HalfCheetah-v5", 61)), 6)
    film.imshow(np.vstack([np.hstack(frames[:3]), np.hstack(frames[3:])]))
    film.set_axis_off()
    film.set_title("HalfCheetah-v5 after 1M steps")
    runs = list(read_results("untuned")["HalfCheetah-v5"].values())
    draw_curves(axes, runs, "episode/return_mean", BLUE)
    axes.set_title(f"Training: mean and range of {len(runs)} seeds")
    save(figure, "cheetah.png")


def joystick() -> None:
    """Small and short, since the README loads it."""
    policy = dppo.load_policy(robots.folder_of("quadruped", robots.FIRST_SEED))
    env, frames = Joystick().make_gymnasium("rgb_array"), []
    obs = env.reset(seed=0)[0]
    for step in range(350):
        obs = env.step(policy.act(obs))[0]
        if step >= 150 and step % 3 == 0:
            frames.append(
                Image.fromarray(rendering.render_frame(env)).resize((320, 240), Image.Resampling.LANCZOS)
            )
    env.close()
    palette = frames[0].quantize(128, Image.Quantize.FASTOCTREE)  # which keeps the small arrows' colours
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    first.save(FIGURES / "joystick.gif", save_all=True, append_images=rest, duration=60, loop=0)


def controllers() -> None:
    figure, panels = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    results = constraints.read_results()
    for name, case, colour in (("Adaptive", "HalfCheetah", BLUE), ("PID", "HalfCheetah, pid", ORANGE)):
        runs = list(results[case].values())
        label = f"{name}: total excess {np.mean([run['excess_cost'] for run in runs]):,.0f}"
        for axes, metric in zip(panels, PANELS, strict=True):
            draw_curves(axes, runs, metric, colour, label)
    panels[1].axhline(LIMIT["cost_limit"], color="black", linestyle="--", linewidth=1, label="Limit")
    panels[0].legend(*panels[1].get_legend_handles_labels(), frameon=False, loc="lower right", fontsize=8)
    figure.suptitle("HalfCheetah-v5 under a velocity limit: mean and range of the seeds")
    save(figure, "multipliers.png")


def deliberation() -> None:
    figure, axes = plt.subplots(figsize=(5, 3.4), layout="constrained")
    results = read_results("options")
    durations = np.array(
        [[r["duration"] for r in results[f"Four rooms, cost {c}"].values()] for c in DELIBERATION_COSTS]
    )
    labels = [str(cost) for cost in DELIBERATION_COSTS]
    axes.plot(labels, durations.mean(1), color=BLUE)
    axes.plot(labels, durations, "o", color=BLUE, alpha=0.5)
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
    agent()
    joystick()
