"""The usual failures of learning, found in a run's metrics, each with its likely cure."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dppo.runs.folder import RunFolder
from dppo.runs.settings import Settings, body_prefixes, cost_limits, cost_metrics
from dppo.text import brief
from dppo.training.tracking.columns import Columns, read_columns

_LEAST_ROWS = 20
_RETURN, _VALIDATION = "episode/return_mean", "validation/return_mean"
_FEASIBLE = "validation/feasible"
_METRICS = (
    *("reward/step_min", "reward/step_max", "episode/return_min", "episode/return_max", _RETURN),
    *("policy/entropy_mean", "policy/std", "policy/saturation_mean", "reward/explained_variance"),
    *(_VALIDATION, "validation/return_std", _FEASIBLE),
)


@dataclass(frozen=True)
class Finding:
    symptom: str
    """The same words for every run that has it."""
    evidence: str
    cure: str
    is_failure: bool = False
    """Whether the run did not give what was asked for."""

    def __str__(self) -> str:
        return f"{self.symptom}: {self.evidence}. {self.cure}"


@dataclass(frozen=True)
class _History:
    """One body's metrics."""

    columns: Columns
    prefix: str
    settings: Settings

    def of(self, name: str, first: float = 0.0, last: float = 1.0) -> np.ndarray:
        """The values that were logged between two shares of the run's steps."""
        shares = self.columns.values["steps"] / self.columns.last_step
        values = self.columns.values[self.prefix + name]
        return values[np.isfinite(values) & (shares >= first) & (shares <= last)]

    def mean(self, name: str, first: float, last: float) -> float:
        return float(values.mean()) if len(values := self.of(name, first, last)) else math.nan


def metrics_to_diagnose(settings: Settings, prefixes: dict[str, str]) -> list[str]:
    names = [*_METRICS, *cost_metrics(settings).values()]
    return [prefix + name for prefix in prefixes.values() for name in names]


def diagnose(columns: Columns, settings: Settings, prefixes: dict[str, str]) -> list[Finding]:
    """`columns` must hold `metrics_to_diagnose`. A run of a few rows is judged only by its limits."""
    checks = [_no_reward, _collapse, _useless_critic, _saturation, _decline]
    checks = [_unmet_limits, *checks * (len(columns.values["steps"]) >= _LEAST_ROWS)]
    return [
        replace(finding, symptom=finding.symptom + f" in {body}" * bool(body))
        for body, prefix in prefixes.items()
        for check in checks
        for finding in check(_History(columns, prefix, settings))
    ]


def diagnose_folder(folder: RunFolder, config: Settings) -> list[Finding]:
    prefixes = body_prefixes(config)
    columns = read_columns(folder.metrics_file, metrics_to_diagnose(config, prefixes))
    return diagnose(columns, config, prefixes)


def _no_reward(run: _History) -> Iterator[Finding]:
    """A constant reward still teaches something if episodes differ in length."""
    rewards, returns = (
        np.append(run.of(f"{name}_min"), run.of(f"{name}_max")) for name in ("reward/step", "episode/return")
    )
    is_flat = len(rewards) and not np.ptp(rewards) and not (len(returns) and np.ptp(returns))
    if is_flat and run.settings["task_weight"]:
        yield Finding(
            "No reward was ever seen",
            f"every step gave {brief(rewards[0])}, so nothing told good actions from bad ones",
            "Reward progress towards the goal, or try --curiosity rnd, or --algo sac --her for a task with goals.",
        )


def _collapse(run: _History) -> Iterator[Finding]:
    """Little noise is what a finished policy has, so it counts only if it came early and learning ended with it."""
    returns, entropy = run.of(_RETURN), run.of("policy/entropy_mean")
    gain = run.mean(_RETURN, 0.9, 1) - run.mean(_RETURN, 0.3, 0.4)
    has_stalled = len(returns) and len(entropy) and gain <= 0.02 * np.ptp(returns)
    if not has_stalled or run.settings["algo"] == "sac":
        return
    if len(std := run.of("policy/std")):
        what, share = "sigma", run.mean("policy/std", 0.3, 0.4) / std[0]
    else:
        what = "entropy"
        share = run.mean("policy/entropy_mean", 0.3, 0.4) / entropy[0] if entropy[0] > 0 else 1
    if 0 <= share < 0.05:
        yield Finding(
            "The policy's entropy collapsed",
            f"after a third of the run its {what} was {share:.1%} of the first, and the return has not risen since",
            "Unless the task was solved by then, raise --entropy-coef or lower --lr.",
        )


def _useless_critic(run: _History) -> Iterator[Finding]:
    """Once a task is solved there may be nothing left to explain, so the whole run counts, unless it learned well."""
    shares = run.of("reward/explained_variance")
    if run.mean(_RETURN, 0.9, 1) > run.mean("episode/return_max", 0, 0.1):
        return
    if len(shares) and shares.any() and (most := np.quantile(shares, 0.9)) < 0.05:
        yield Finding(
            "The critic explains nothing",
            f"its explained variance stayed below {max(most, 0.01):.2f} in nine rows of ten",
            "If the observation hides what decides the reward, add it, or try --memory gru or --critic-keys. "
            "If rewards are just noisy, use more envs.",
        )


def _saturation(run: _History) -> Iterator[Finding]:
    if (share := run.mean("policy/saturation_mean", 0.9, 1)) > 0.9:
        yield Finding(
            "The actions are saturated",
            f"{share:.0%} of them end up clipped at a bound, where a change of the policy has no effect",
            "Unless full force is the best policy, widen the action's range, penalize its size, or lower "
            "--entropy-coef.",
        )


def _unmet_limits(run: _History) -> Iterator[Finding]:
    if run.of(_FEASIBLE).any():
        return
    limits = cost_limits(run.settings)
    for name, metric in cost_metrics(run.settings).items():
        tenths = [run.mean(metric, tenth / 10, (tenth + 1) / 10) for tenth in range(10)]
        if np.fmin.reduce(tenths[5:]) > limits[name]:
            lowest = float(np.nanmin(tenths))
            is_falling = tenths[-1] == lowest < 0.99 * np.fmin.reduce(tenths[:-1])
            yield Finding(
                f"The limit on {name} is not met",
                f"the lowest cost that training reached was {brief(lowest)}, as the mean over a tenth of the run, "
                f"against a limit of {limits[name]:g}",
                "It was still falling, so raise --steps."
                if is_falling
                else "Perhaps no policy can meet that limit.",
                is_failure=True,
            )


def _decline(run: _History) -> Iterator[Finding]:
    """Under a limit, or by another metric, the best policy may rightly have a lower return."""
    means, stds = run.of(_VALIDATION), run.of("validation/return_std")
    if len(means) < 2 or len(stds) != len(means):
        return
    if run.settings["cost_limit"] or run.settings["best_metric"] != "return":
        return
    best, lowest = means.argmax(), np.append(run.of(_RETURN), means).min()
    error = math.hypot(stds[best], stds[-1]) / math.sqrt(run.settings["validation_episodes"])
    if means[best] - means[-1] > max(0.25 * (means[best] - lowest), 2 * error):
        yield Finding(
            "The final policy is far below the best",
            f"it scored {brief(means[-1])} in validation, and an earlier one {brief(means[best])}",
            "Use --checkpoint best to evaluate or export, and lower --lr or set --target-kl in the next run.",
        )
