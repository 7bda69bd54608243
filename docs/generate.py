"""Writes the option tables of docs/configuration.md from the config's fields: python docs/generate.py"""

from itertools import groupby
from pathlib import Path

from dppo.config.resolve import show
from dppo.config.schema import OPTIONS

PAGE = Path(__file__).with_name("configuration.md")
MARK = "<!-- The rest is written by docs/generate.py. -->\n"


def page() -> str:
    lines = []
    for group, options in groupby(OPTIONS.values(), lambda option: option.group):
        lines += ["", f"### {group}", "", "| Option | Default | Meaning |", "| --- | --- | --- |"]
        for option in options:
            rules = option.rules
            default = f"none: {rules.none}" if option.default is None else show(option.default)
            choices = f" One of {', '.join(f'`{choice}`' for choice in option.choices)}." * bool(
                option.choices
            )
            star = " \\*" * (rules.free or rules.per_launch)
            lines.append(f"| `{option.name}`{star} | {default} | {rules.help}{choices} |")
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
