"""Which of an env's info values are scores, and which of two validations is the better."""

import re
from collections.abc import Collection, Iterable, Mapping

from dppo.errors import suggest

_SCORE = re.compile(
    r"(.*/)?(final_info/(\w*success|solved|score|episode/r|return/[^/]+|fell)|(?<!final_)info/(velocity|yaw)_error)_mean"
)
LONGEST_EPISODE = 250_000
"""Where evaluation gives up on an env that has no time limit."""
TRIAL = "trial/"
RANKED_BY = ("episodes", "return_mean", "cut_episodes", "reward_per_step")
"""What `standing` reads beside the best metric."""
_OWN = ("return", "length", "cost")


def score_names(names: Iterable[str], best_metric: str = "return") -> list[str]:
    """The names to show beside the return: well-known scores, and an info value that picks the best."""
    chosen = metric_name(best_metric)
    is_info = chosen.startswith(("info/", "final_info/"))
    return sorted(
        name for name in names if _SCORE.fullmatch(name) or (is_info and f"/{name}".endswith(f"/{chosen}"))
    )


def label(name: str) -> str:
    """`final_info/success_mean` as `success`, and `body/a/info/yaw_error_mean` as `a/yaw_error`."""
    return re.sub(r"^(validation/)?(body/)?|\b(final_)?info/|_mean$", "", name)


def metric_name(best_metric: str) -> str:
    """The metric's name in a validation's row. A bare key of the info means its value at the end of an episode."""
    key = re.sub(r"^(min:|max:)?(validation/)?|_mean$", "", best_metric)
    is_whole = key in _OWN or key.startswith(("info/", "final_info/", "cost/"))
    return f"{key}_mean" if is_whole else f"final_info/{key}_mean"


def standing(row: Mapping[str, float], best_metric: str) -> tuple[float, float]:
    """Higher is better. The return breaks ties, which success rates often have. A trial's scores come first."""
    if any(TRIAL + name in row for name in ("return_mean", "reward_per_step")):
        row = {name.removeprefix(TRIAL): value for name, value in row.items() if name.startswith(TRIAL)}
    name, sign = metric_name(best_metric), -1 if best_metric.startswith("min:") else 1
    if "cut_episodes" in row:  # ranked as if those had gone on so, to the longest that an episode may be
        length = LONGEST_EPISODE * row["cut_episodes"] / row["episodes"]
        row = {**row, "length_mean": length, "return_mean": row["reward_per_step"] * length}
    return sign * row[name] if name in row else float("-inf"), row["return_mean"]


def missing_metric(best_metric: str, names: Collection[str]) -> str:
    keys = sorted({label(name) for name in names if name.startswith("info/")})
    hint = suggest(label(metric_name(best_metric)), keys)
    return f"--best-metric {best_metric}: the env's info has no such number.{hint} It has: {', '.join(keys) or 'none'}."
