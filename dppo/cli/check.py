"""dppo check"""

import json
from dataclasses import asdict
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from dppo import plugins
from dppo.cli.options import add_config_flags, config_parser, number, values_of
from dppo.config.groups import EnvOptions
from dppo.config.resolve import new_config
from dppo.config.schema import OPTIONS
from dppo.credentials import scrubbed
from dppo.errors import EXIT_FAILED, InputError
from dppo.parallel.connect import is_first_process

if TYPE_CHECKING:
    from dppo.envs.checks.random_play import Finding
    from dppo.envs.factory import EnvFactory


def main(argv: list[str]) -> int:
    parser = config_parser("dppo check", "Try an env with random actions. Exits with 1 if it has a problem.")
    steps = number("--steps", least=1)
    parser.add_argument(
        "--steps", dest="trial", type=steps, default=500, metavar="N", help="Steps of each trial."
    )
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    parser.add_argument(
        "--video",
        dest="film",
        nargs="?",
        const=Path("trial.mp4"),
        type=Path,
        metavar="FILE",
        help="Film a robot's trial (default: trial.mp4).",
    )
    parser.add_argument(
        "--save-model",
        type=Path,
        metavar="FILE",
        help="Write a robot's model as MJCF, with all that dppo mended or added.",
    )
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
    factory, findings = EnvFactory(config), []
    written = _write_robot(factory, arguments.film, arguments.save_model)
    for finding in chain(EnvCheck(factory, arguments.trial, treefile.copied).findings(), written):
        findings.append(finding)
        if not arguments.json:
            text = scrubbed(finding.text).replace("\n", "\n" + " " * 17)
            print(f"{finding.verdict:8}{finding.topic:9}{text}", flush=True)
    if arguments.json:
        print(scrubbed(json.dumps({finding.topic: asdict(finding) for finding in findings})))
    return EXIT_FAILED if any(finding.verdict == "problem" for finding in findings) else 0


def _write_robot(factory: "EnvFactory", film: Path | None, model: Path | None) -> list["Finding"]:
    from dppo.envs.checks.random_play import Finding
    from dppo.training.evaluation import video

    if not (robot := factory.definition):
        if film or model:
            raise InputError(
                f"--video and --save-model are for robot tasks, and {factory.config.env} is none"
            )
        return []
    written = []
    if model:
        if model.suffix.lower() != ".xml" or model.resolve() == Path(robot.model_record["file"]):
            raise InputError(
                f"--save-model needs a name that ends in .xml and isn't the model's own, unlike {model}"
            )
        try:
            model.parent.mkdir(parents=True, exist_ok=True)
            model.write_text(robot.model_text(), encoding="utf-8")
        except OSError as error:
            raise InputError(f"can't write {model}: {error.strerror}") from None
        written.append(Finding("model", "ok", f"written to {model}"))
    if film:
        video.check_destination(film)
        frames, fps = robot.film_trial()
        try:
            video.write(frames, Fraction(fps), film)
            written.append(Finding("video", "ok", f"the trial is in {film}"))
        except video.RenderingError as error:
            written.append(Finding("video", "problem", str(error)))
    return written
