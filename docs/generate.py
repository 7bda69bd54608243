"""Writes the tables of options, combinations and terms from the code: python -m docs.generate"""

import inspect
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from string import Formatter

from dppo.config.options import flag
from dppo.config.refusals import REFUSALS, Refusal, refusal_of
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
    support = [
        [_label(feature), *(_verdict(algorithm, feature) for algorithm in algorithms)]
        for axis in axes
        for feature in axis
        if _label(feature)
    ]
    refusals = [[str(number), f"`{_message(refusal)}`"] for number, refusal in enumerate(REFUSALS, 1)]
    lines = ["", "## Support", "", *_table(["", *(algorithm.name for algorithm in algorithms)], support)]
    lines += ["", "## Refusals", "", *_table(["", "Message"], refusals)]
    return _below_the_mark(COMBINATIONS, lines)


def terms_page() -> str:
    lines = []
    for module in (observations, rewards, terminations, commands, events, curricula, grasping, tracking):
        rows = [
            [f"`{name}({_parameters(function)})`", " ".join(function.__doc__.split()).replace("|", "\\|")]
            for name, function in vars(module).items()
            if inspect.isfunction(function) and function.__module__ == module.__name__ and name[0] != "_"
        ]
        title = module.__name__.rpartition(".")[2]
        lines += ["", f"### {title}", "", module.__doc__, "", *_table(["Function", "Meaning"], rows)]
    return _below_the_mark(TERMS, lines)


def _parameters(function: Callable[..., object]) -> str:
    _, *own = inspect.signature(function).parameters.values()
    return ", ".join(str(parameter.replace(annotation=parameter.empty)) for parameter in own)


def _verdict(algorithm: Feature, feature: Feature) -> str:
    refusal = refusal_of(algorithm.facts | feature.facts | dict.fromkeys(feature.needs, True))
    return f"**no** ({REFUSALS.index(refusal) + 1})" if refusal else "yes"


def _label(feature: Feature) -> str:
    """Empty for an axis's default."""
    flags = [
        flag(name if value else f"no_{name}") if isinstance(value, bool) else f"{flag(name)} {show(value)}"
        for name, value in feature.options.items()
    ]
    return feature.label or " ".join(f"`{text}`" for text in flags)


def _message(refusal: Refusal) -> str:
    return "".join(text + (blank or "").upper() for text, blank, *_ in Formatter().parse(refusal.reason))


def _table(header: list[str], rows: list[list[str]]) -> list[str]:
    return [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]


def _below_the_mark(file: Path, lines: list[str]) -> str:
    return file.read_text().partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
    COMBINATIONS.write_text(combinations_page())
    TERMS.write_text(terms_page())
