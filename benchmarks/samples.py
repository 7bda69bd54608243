"""A benchmark's samples, saved as they come, and the flags that go with that."""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import common
from benchmarks.common import BenchmarkError

Sample = dict[str, Any]


def parse_arguments(
    name: str, description: str | None, cases: Mapping[str, Any], repeats: int = 5
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        f"python -m benchmarks.{name}", description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(cases)} (default: all)")
    parser.add_argument(
        "--repeats", type=int, default=repeats, help=f"samples of each case (default {repeats})"
    )
    parser.add_argument("--fresh", action="store_true", help="replace all saved samples")
    parser.add_argument("--table", action="store_true", help="only print the tables of the saved samples")
    parser.add_argument("--results", type=Path, default=common.RESULTS, help="folder of the saved samples")
    args = parser.parse_args()
    if unknown := [case for case in args.cases if case not in cases]:
        parser.error(f"there is no case {unknown[0]}; choose from {', '.join(cases)}")
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    if args.fresh and args.table:
        parser.error("--table measures nothing, so it can't be --fresh")
    args.cases, args.file = list(dict.fromkeys(args.cases or cases)), args.results / f"{name}.json"
    return args


def read(file: Path) -> dict[str, Any]:
    if not file.exists():
        raise BenchmarkError(f"there is no {file}: measure first, without --table")
    return json.loads(file.read_text())


class Samples:
    """Goes on from the file's samples, provided that they were taken under the same conditions."""

    def __init__(
        self, file: Path, settings: Mapping[str, Any], fresh: bool, versions: Mapping[str, Any] | None = None
    ) -> None:
        versions = versions or common.versions()
        conditions = {"hardware": common.hardware(), "versions": versions, "settings": settings}
        self.file, self.conditions = file, json.loads(json.dumps(conditions))
        self.commit = common.commit()
        self.samples: list[Sample] = []
        if file.exists() and not fresh:
            saved = read(file)
            if changed := [key for key, value in self.conditions.items() if saved.get(key) != value]:
                raise BenchmarkError(f"{file} was measured with other {' and '.join(changed)}: add --fresh")
            self.samples = saved["samples"]

    def has(self, **key: Any) -> bool:
        return any(key.items() <= sample.items() for sample in self.samples)

    def add(self, **sample: Any) -> None:
        self.samples.append(sample | {"commit": self.commit})
        common.save_json(self.file, self.conditions | {"samples": self.samples})
