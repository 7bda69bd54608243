"""dppo check"""

import json
from dataclasses import asdict
from pathlib import Path

from dppo import plugins
from dppo.cli.options import add_config_flags, config_parser, number, values_of
from dppo.config.groups import EnvOptions
from dppo.config.resolve import new_config
from dppo.config.schema import OPTIONS
from dppo.credentials import scrubbed
from dppo.errors import EXIT_FAILED
from dppo.parallel.connect import is_first_process


def main(argv: list[str]) -> int:
    parser = config_parser("dppo check", "Try an env with random actions. Exits with 1 if it has a problem.")
    steps = number("--steps", least=1)
    parser.add_argument(
        "--steps", dest="trial", type=steps, default=500, metavar="N", help="Steps of each trial."
    )
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    about_envs = [name for name, option in OPTIONS.items() if option.group is EnvOptions and name != "env"]
    add_config_flags(
        parser, [*about_envs, "cost_keys", "cost_limit", "velocity_limit", "env_workers", "hang_timeout"]
    )
    arguments = parser.parse_args(argv)
    given = values_of(arguments)
    if given.keys() & {"cost_keys", "velocity_limit"}:
        given.setdefault("cost_limit", (0.0,))
    if given.get("envs"):
        parser.error("check one env at a time")
    config = new_config(given)
    if not is_first_process():
        return 0

    from dppo.envs.checks.random_play import EnvCheck
    from dppo.envs.factory import EnvFactory
    from dppo.runs import treefile

    plugins.add_import_folder(Path.cwd())
    findings = []
    for finding in EnvCheck(EnvFactory(config), arguments.trial, treefile.copied).findings():
        findings.append(finding)
        if not arguments.json:
            text = scrubbed(finding.text).replace("\n", "\n" + " " * 17)
            print(f"{finding.verdict:8}{finding.topic:9}{text}", flush=True)
    if arguments.json:
        print(scrubbed(json.dumps({finding.topic: asdict(finding) for finding in findings})))
    return EXIT_FAILED if any(finding.verdict == "problem" for finding in findings) else 0
