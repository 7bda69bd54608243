"""dppo doctor: checks a machine or an allocation."""

import dataclasses
import json

from dppo.cli.options import Parser
from dppo.errors import EXIT_FAILED
from dppo.launch.doctor.inspection import describe, examine


def main(argv: list[str]) -> int:
    parser = Parser(
        prog="dppo doctor",
        description="Check MPI, cores, GPUs and rendering, and try a short run on a GPU if there is one. Under "
        "mpiexec or srun it checks the whole job. Exits with 1 if ranks could not train together, or a trial fails.",
    )
    parser.add_argument("--json", action="store_true", help="Print the findings as JSON.")
    args = parser.parse_args(argv)
    found = examine()
    if found:
        print(json.dumps([dataclasses.asdict(item) for item in found]) if args.json else describe(found))
    return EXIT_FAILED if any(item.status == "error" for item in found) else 0
