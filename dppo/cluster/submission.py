"""Writes the SLURM script of a training command, and submits it."""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dppo.cluster import sbatch
from dppo.config import Config
from dppo.config.resolve import default_folder
from dppo.config.schema import OPTIONS
from dppo.credentials import has_secrets, scrubbed
from dppo.errors import InputError
from dppo.launch.command import Command, read_command
from dppo.parallel.connect import is_wheel_library, mpi_library, srun_plugin
from dppo.plugins import Reference
from dppo.runs.disk import write_durably

PYTHON = f"{shlex.quote(sys.executable)} -P"
_SIGNAL_SLACK_SECONDS = 60  # SLURM may signal this much early
_OWN_OPTIONS = ("array", "no-requeue", "ntasks", "requeue", "signal", "time", "wrap")


@dataclass(frozen=True)
class Request:
    """What the user asks of SLURM."""

    time: str
    grace: str
    ranks: str | None = None
    array: str | None = None
    mpi: str | None = None
    setup: Sequence[str] = ()
    options: Mapping[str, str | None] = field(default_factory=dict)
    """Further options of sbatch, by long name."""


@dataclass(frozen=True)
class Script:
    path: Path
    text: str


def write_script(
    request: Request, arguments: Sequence[str], given: Mapping[str, Any]
) -> tuple[Script, Command]:
    """The job for `dppo train ARGUMENTS`, whose values are `given`, and its first run's command. It writes no file."""
    if given.get("ranks") is not None:
        raise InputError("SLURM starts the ranks: take `ranks` out of the config file and use --ranks")
    folder = Path(given.get("out") or default_folder(given)).expanduser().absolute()
    first_run = dict(given)
    if request.array:
        first_run["seed"] = seed = sbatch.first_index(request.array)
        first_run["out"] = given.get("out") and str(folder / f"seed{seed}")
    first = read_command(first_run, count_ranks(request))
    look_up_names(first.draft)
    train = shlex.join(arguments)
    if request.array:
        train += ' --seed "$SLURM_ARRAY_TASK_ID"'
        if given.get("out"):
            train += f' --out {shlex.quote(str(folder / "seed"))}"$SLURM_ARRAY_TASK_ID"'
        else:
            folder = folder.with_name(re.sub(r"\d+$", "s", folder.name))
    elif given.get("out"):
        train += f" --out {shlex.quote(str(folder))}"
    command = [*srun_lines(request), f"{PYTHON} -m dppo train {train}"]
    return Script(Path(f"{folder}.sbatch"), script_text(request, folder, command)), first


def look_up_names(config: Config) -> None:
    """Users' own code may load only on the compute nodes; a plain name can be looked up here."""
    for body in config.by_body().values():
        if not Reference.parse(body.env).source:
            from dppo.envs.factory import EnvFactory

            EnvFactory(body)
    # The default algorithm is spared the wait for torch.
    if config.algo != OPTIONS["algo"].default and ":" not in config.algo:
        from dppo.algorithms import algorithm_named

        algorithm_named(config.algo)


def srun_lines(request: Request) -> list[str]:
    """The start of a shell command that runs a program on the job's ranks."""
    # Otherwise the job chooses, once its setup has run: see dppo.cluster.requeue.
    is_known = is_wheel_library() and not request.setup
    plugin = request.mpi or (srun_plugin(mpi_library() or "") if is_known else None)
    mpi = f" --mpi={shlex.quote(plugin)}" if plugin else ""
    # SLURM would hide each rank's neighbours' GPUs from it, and NCCL needs to see them.
    binding = " --gpu-bind=none" * bool(request.options.get("gpus-per-task"))
    return [
        f'srun{mpi}{binding} --cpus-per-task="${{SLURM_CPUS_PER_TASK:-1}}"',
        "--kill-on-bad-exit=0 --wait=60",
    ]


def script_text(request: Request, stem: Path, command: Sequence[str]) -> str:
    """A job that runs the lines of one shell command. Its name and its log's come from `stem`."""
    lines = [
        "#!/usr/bin/env bash",
        *(sbatch.directive(*option) for option in _options(request, stem).items()),
        "set -eo pipefail",
        f"cd {shlex.quote(str(Path.cwd()))}",
        *request.setup,
        "",
        "# Passes the warning of the time limit on, and requeues the job once the run is saved.",
        " \\\n    ".join([f"exec {PYTHON} -m dppo.cluster.requeue", *command]),
    ]
    return "\n".join(lines) + "\n"


def require_sbatch() -> None:
    if not shutil.which("sbatch"):
        raise InputError(
            "sbatch is not on PATH. Submit from a login node, or print the script with --dry-run."
        )


def is_queued(job: str) -> bool:
    """Whether any task of the job waits or runs. Where SLURM can't be asked, none does."""
    if not shutil.which("squeue"):
        return False
    command = ["squeue", "--noheader", "--format=%i", f"--jobs={job}"]
    return bool(subprocess.run(command, capture_output=True, text=True).stdout.strip())


def submit(script: Script) -> str:
    """Saves the script, submits it, and returns the job's id."""
    require_sbatch()
    try:
        script.path.parent.mkdir(parents=True, exist_ok=True)
        script.path.unlink(missing_ok=True)
        is_private = has_secrets(script.text) or scrubbed(script.text) != script.text
        write_durably(script.path, script.text.encode("utf-8", "surrogateescape"), is_private)
    except OSError as error:
        raise InputError(f"can't write {script.path}: {error.strerror}") from None
    answer = subprocess.run(["sbatch", "--parsable", script.path], capture_output=True, text=True)
    if answer.returncode:
        raise InputError(f"SLURM refused {script.path}:\n{answer.stderr.strip()}")
    sys.stderr.write(answer.stderr)
    return answer.stdout.strip().partition(";")[0]


def extra_options(texts: Sequence[str]) -> dict[str, str | None]:
    """Reads `name=value` or `name`, with or without the dashes."""
    pairs = (text.removeprefix("--").partition("=") for text in texts)
    return {name: value if equals else None for name, equals, value in pairs}


def _options(request: Request, folder: Path) -> dict[str, object]:
    limit, grace = sbatch.seconds(request.time, "--time"), sbatch.seconds(request.grace, "--grace")
    if request.grace.isdecimal():
        print(
            f"dppo: warning: --grace {request.grace} is in minutes, as a bare --time is. "
            f"Write {request.grace}s for seconds, or {request.grace}m.",
            file=sys.stderr,
        )
    if not 0 < grace <= 65535:
        raise InputError(f"--grace: SLURM takes 1 second to 18 hours, got {request.grace}")
    if limit <= grace + _SIGNAL_SLACK_SECONDS:
        raise InputError(
            f"--time {request.time} leaves no time to train: the job is stopped up to "
            f"{grace + _SIGNAL_SLACK_SECONDS} s before its limit. Raise it, or lower --grace."
        )
    if grace > limit / 2:
        raise InputError(
            f"--grace {request.grace} ({sbatch.clock(grace)}) takes most of --time {request.time} "
            f"({sbatch.clock(limit)}). It need only cover an iteration and a checkpoint, and may be half at most."
        )
    for name in _OWN_OPTIONS:
        if name in request.options:
            raise InputError(f"--sbatch {name}: dppo sets this itself; see --ranks, --seeds, --time, --grace")
    if "\\" in str(folder) and "output" not in request.options:
        raise InputError(f"SLURM can't log to a path with a backslash: {folder}")
    log = str(folder).replace("%", "%%") + (".slurm-%A_%a.out" if request.array else ".slurm-%j.out")
    return {
        "job-name": folder.name,
        "output": log,
        "open-mode": "append",
        **({"ntasks": request.ranks} if request.ranks else {}),
        **({"array": request.array} if request.array else {}),
        **request.options,
        "time": sbatch.clock(limit),
        "signal": f"B:USR1@{grace}",
        "requeue": None,
    }


def count_ranks(request: Request) -> int:
    """The least number of ranks that the job can get."""
    counts = {"ranks": request.ranks, **request.options}
    least = {}
    for name in ("ranks", "nodes", "ntasks-per-node", "cpus-per-task"):
        pattern = r"([1-9]\d*)(-\d+)?" if name == "nodes" else r"([1-9]\d*)"
        match = re.fullmatch(pattern, counts.get(name) or "1")
        if not match:
            raise InputError(f"--{name}: expected a whole number above 0, got {counts[name]!r}")
        least[name] = int(match[1])
    return least["ranks"] if request.ranks else least["nodes"] * least["ntasks-per-node"]
