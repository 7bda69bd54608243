"""Looks at this machine, or at every rank of a launcher's job, as training would find them."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from importlib.util import find_spec

from dppo.envs.rendering import renderer_status
from dppo.errors import InputError
from dppo.launch.doctor import findings
from dppo.launch.doctor.findings import Finding, RankFacts
from dppo.launch.doctor.latency import allreduce_seconds
from dppo.parallel.connect import (
    INSTALL_MPI,
    connect,
    detect_launch,
    is_first_process,
    is_wheel_library,
    mpi_library,
    srun_plugin,
    without_rank_variables,
)
from dppo.parallel.launcher import local_job
from dppo.parallel.placement import RankPlacement, usable_cores
from dppo.parallel.watchdog import Watchdog
from dppo.version import VERSION

_PATIENCE_SECONDS = 60.0
_SELF_CHECK_SECONDS = 900.0


def examine() -> list[Finding]:
    """Collective. The findings on the first rank, and none on the others."""
    launch = detect_launch()
    with Watchdog(_PATIENCE_SECONDS) as watchdog:
        try:
            world = connect()
        except InputError as error:
            return [Finding("MPI", "error", str(error))] if is_first_process() else []
        watchdog.join(world)
        ranks = world.allgather(_facts())
        seconds = allreduce_seconds(world)
    if not world.is_root:
        return []
    library = mpi_library()
    if library is None:
        mpi = [Finding("MPI", "warning", "no library, so only one process can train", INSTALL_MPI)]
    else:
        started = f"started by {launch.launcher}; " if launch else ""
        plugin = "" if is_wheel_library() else "the site's default plugin, or else "
        text = f"{library}; {started}under SLURM use {plugin}srun --mpi={srun_plugin(library)}"
        latency = findings.latency(seconds, world.size) if world.size > 1 else _try_two_ranks()
        mpi = [Finding("MPI", "ok", text), latency]
    checks = (findings.hosts, findings.cores, findings.gpus, findings.platforms)
    of_gpu = [_gpu_libraries(), *run_self_check("cuda:0")] if ranks[0].gpus else []
    return [*mpi, *(check(ranks) for check in checks), _renderer(), *of_gpu]


def describe(found: Sequence[Finding]) -> str:
    lines = []
    for finding in found:
        first, *rest = finding.text.splitlines() + ([f"Cure: {finding.cure}"] if finding.cure else [])
        lines += [f"{finding.status:8}{finding.topic:12}{first}", *(" " * 20 + line for line in rest)]
    return "\n".join(lines)


def _facts() -> RankFacts:
    import torch

    from dppo.device.gpus import usable_gpus, why_unusable

    properties = map(torch.cuda.get_device_properties, range(usable_gpus()))
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "numpy", "mujoco", "gymnasium"))
    return RankFacts(
        placement=RankPlacement.here(),
        usable_cores=usable_cores(),
        gpus=tuple(f"{gpu.name} {gpu.uuid}" for gpu in properties),
        has_gpu_driver=os.path.exists("/dev/nvidiactl") and shutil.which("nvidia-smi") is not None,
        platform=f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}, {libraries}",
        gpu_problem=why_unusable(),
    )


def _gpu_libraries() -> Finding:
    import torch

    packages = [
        f"{name} {version(name)}" for name in ("warp-lang", "mujoco-warp") if find_spec("mujoco_warp")
    ]
    of_torch = f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
    return Finding(
        "versions",
        "ok",
        ", ".join([f"dppo {VERSION}, Python {platform.python_version()}", of_torch, *packages]),
    )


def run_self_check(device: str, seconds: float = _SELF_CHECK_SECONDS) -> list[Finding]:
    """In another process, so that a crash or a hang is reported too."""
    print(
        "Trying the GPU. MuJoCo Warp's first use compiles kernels for some minutes.",
        file=sys.stderr,
        flush=True,
    )
    command = [sys.executable, "-P", "-m", "dppo.launch.doctor.self_check", device]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+", errors="replace") as errors:
        environment = without_rank_variables(dict(os.environ))
        try:
            code = subprocess.run(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                timeout=seconds,
            ).returncode
            failure = code and f"ended its process with the code {code}"
        except subprocess.TimeoutExpired:
            failure = f"did not finish within {seconds:g} s"
        output.seek(0)
        errors.seek(0)
        found = [Finding(**json.loads(line)) for line in output if line.startswith('{"topic"')]
        last_words = errors.read().strip()[-600:]
    return found + (
        [Finding("self-check", "error", f"the next check {failure}\n{last_words}")] if failure else []
    )


def _try_two_ranks() -> Finding:
    """A process on its own tests the launcher that --ranks would use."""
    cure = "Put the mpiexec of this library first on PATH, or use the wheel's: `pip install mpich`."
    try:
        command, environment = local_job(2, [sys.executable, "-P", "-m", "dppo.launch.doctor.latency"])
    except InputError as error:
        return Finding("all-reduce", "error", str(error))
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True
    ) as job:
        try:
            output, errors = job.communicate(timeout=_PATIENCE_SECONDS)
            return findings.latency(float(output.split()[-1]), 2)
        except subprocess.TimeoutExpired:
            job.terminate()
            return Finding("all-reduce", "error", f"two ranks under {command[0]} did not finish", cure)
        except (IndexError, ValueError):
            reason = errors.strip().rpartition("InputError: ")[2][-600:]
            return Finding("all-reduce", "error", f"two ranks under {command[0]} failed:\n{reason}", cure)


def _renderer() -> Finding:
    works, text = renderer_status()
    return Finding("renderer", "ok" if works else "warning", text)
