"""Writes the tables of options, combinations and terms from the code: python -m docs.generate"""

import inspect
from collections.abc import Callable
from itertools import groupby
from pathlib import Path

from dppo.config.options import flag
from dppo.config.refusals import refusal_of
from dppo.config.resolve import show
from dppo.config.schema import OPTIONS
from dppo.robots.library import (
    commands,
    curricula,
    events,
    grasping,
    observations,
    rewards,
    terminations,
    tracking,
)
from tests.features import AXES, Feature

PAGE = Path(__file__).with_name("configuration.md")
COMBINATIONS = Path(__file__).with_name("combinations.md")
TERMS = Path(__file__).with_name("robot-terms.md")
MARK = "<!-- The rest is written by docs/generate.py. -->\n"


def page() -> str:
    lines = []
    for group, options in groupby(OPTIONS.values(), lambda option: option.heading):
        lines += ["", f"### {group}", "", "| Option | Default | Meaning |", "| --- | --- | --- |"]
        for option in options:
            rules = option.rules
            default = option.default_if_none(":") if option.default is None else show(option.default)
            choices = f" One of {', '.join(f'`{choice}`' for choice in option.choices)}." * bool(
                option.choices
            )
            limit = f" At most {rules.most:,}." if rules.most and option.kind is int else ""
            star = " \\*" * (rules.free or rules.per_launch)
            lines.append(f"| `{option.name}`{star} | {default} | {rules.help}{choices}{limit} |")
    return _below_the_mark(PAGE, lines)


def combinations_page() -> str:
    algorithms, *axes = AXES.values()
    refused: dict[tuple[str, ...], list[str]] = {}
    for feature in (feature for axis in axes for feature in axis if _label(feature)):
        names = tuple(algorithm.name for algorithm in algorithms if _is_refused(algorithm, feature))
        if names:
            refused.setdefault(names, []).append(_label(feature))
    rows = [[", ".join(names), "; ".join(labels)] for names, labels in refused.items()]
    return _below_the_mark(COMBINATIONS, ["", *_table(["These algorithms", "Refuse"], rows)])


def terms_page() -> str:
    lines = []
    for module in (observations, rewards, terminations, commands, events, curricula, grasping, tracking):
        lines += ["", f"### {module.__name__.rpartition('.')[2]}", "", module.__doc__, ""]
        lines += [
            f"- `{name}({_parameters(function)})`: {' '.join(function.__doc__.split())}"
            for name, function in vars(module).items()
            if inspect.isfunction(function) and function.__module__ == module.__name__ and name[0] != "_"
        ]
    return _below_the_mark(TERMS, lines)


def _parameters(function: Callable[..., object]) -> str:
    _, *own = inspect.signature(function).parameters.values()
    return ", ".join(str(parameter.replace(annotation=parameter.empty)) for parameter in own)


def _is_refused(algorithm: Feature, feature: Feature) -> bool:
    return bool(refusal_of(algorithm.facts | feature.facts | dict.fromkeys(feature.needs, True)))


def _label(feature: Feature) -> str:
    """Empty for an axis's default."""
    flags = [
        flag(name if value else f"no_{name}") if isinstance(value, bool) else f"{flag(name)} {show(value)}"
        for name, value in feature.options.items()
    ]
    return feature.label or " ".join(f"`{text}`" for text in flags)


def _table(header: list[str], rows: list[list[str]]) -> list[str]:
    return [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]


def _below_the_mark(file: Path, lines: list[str]) -> str:
    return file.read_text().partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
    COMBINATIONS.write_text(combinations_page())
    TERMS.write_text(terms_page())
