"""Loads and tries each public robot of robot_files.toml, with no setting but its file."""

import time
from collections import Counter
from typing import Any

import dppo
from benchmarks import common, samples
from benchmarks.robot_models import listed_robots, public_file
from dppo.robots.joystick import Joystick
from dppo.robots.reach import Reach

TASKS = {"Joystick": Joystick, "Reach": Reach}
WHEELS = dict.fromkeys(wheel for wheel, _, _ in listed_robots())


def measure(wheel: str, task: str, end: str) -> dict[str, Any]:
    file, began = public_file(wheel, end), time.process_time()
    try:
        built = TASKS[task](model=file)
        outcome, lines = "warned" if built.warnings else "passed", [*built.notes, *built.warnings]
    except dppo.InputError as error:
        outcome, lines = "refused", [str(error).replace(str(file), end)]
    return {"outcome": outcome, "seconds": time.process_time() - began, "lines": lines}


def tables(saved: list[dict[str, Any]]) -> str:
    rows = []
    for wheel in WHEELS:
        own = [sample for sample in saved if sample["wheel"] == wheel]
        counts, mended = (
            Counter(sample["outcome"] for sample in own),
            sum("mended" in s["lines"][0] for s in own),
        )
        longest = max((sample["seconds"] for sample in own), default=0)
        rows.append([wheel, len(own), counts["passed"], mended, f"{longest:.1f}"])
    others = [f"{sample['file']}: {sample['lines'][-1]}" for sample in saved if sample["outcome"] != "passed"]
    header = ["Wheel", "Robots", "Load and pass", "Needed mending", "Longest, s"]
    return "\n\n".join([common.markdown_table(header, [list(map(str, row)) for row in rows]), *others])


def main() -> None:
    args = samples.parse_arguments("robot_files", __doc__, WHEELS, repeats=1)
    if not args.table:
        saved = samples.Samples(args.file, {}, args.fresh)
        for wheel, task, end in listed_robots():
            if wheel in args.cases and not saved.has(wheel=wheel, file=end):
                saved.add(wheel=wheel, file=end, task=task, **measure(wheel, task, end))
    print(tables(samples.read(args.file)["samples"]))


if __name__ == "__main__":
    main()
