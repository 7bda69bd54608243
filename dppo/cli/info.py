"""dppo info"""

import json
from dataclasses import asdict
from typing import Any

from dppo.cli.options import Parser
from dppo.runs.folder import RunFolder


def main(argv: list[str]) -> int:
    parser = Parser(prog="dppo info", description="Show how a run stands.")
    parser.add_argument("run", metavar="RUN", help="A run folder.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    arguments = parser.parse_args(argv)
    info = asdict(RunFolder(arguments.run).info())
    if arguments.json:
        print(json.dumps(info))
        return 0
    if info["validation"] and not info["best"]:
        info["best"] = "none: no validation met the cost limits"
    print_fields(info)
    return 0


def print_fields(fields: dict[str, Any]) -> None:
    width = max(map(len, fields)) + 2
    for name, value in fields.items():
        if value is not None:
            print(f"{name:{width}}{_text(value)}")


def _text(value: Any) -> str:
    if isinstance(value, dict):
        means = [f"{key[:-5]} {_text(item)}" for key, item in value.items() if key.endswith("_mean")]
        return f"{', '.join(means)} at {value['steps']:,} steps"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)
