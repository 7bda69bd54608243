"""dppo info"""

import json
import os
from dataclasses import asdict
from typing import Any

from dppo.cli.options import Parser
from dppo.runs.collection import collect
from dppo.runs.folder import RunFolder
from dppo.runs.overview import as_records, overview
from dppo.runs.text import brief


def main(argv: list[str]) -> int:
    parser = Parser(prog="dppo info", description="Show how a run stands, or many runs in one table.")
    parser.add_argument("runs", nargs="+", metavar="RUN", help="A run folder, or a folder of runs.")
    parser.add_argument("--json", action="store_true", help="Print a JSON object; for many runs, a list.")
    arguments = parser.parse_args(argv)
    folder = RunFolder(arguments.runs[0])
    if len(arguments.runs) > 1 or not os.path.exists(folder.manifest_file):
        entries = collect(arguments.runs)
        print(json.dumps(as_records(entries)) if arguments.json else overview(entries))
        return 0
    info = asdict(folder.info())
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
        return brief(value)
    return f"{value:,}" if type(value) is int else str(value)
