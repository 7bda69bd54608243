"""Kills, signals and breaks the disk of a run at random moments, and compares it with a calm one.

After each kill or stop, it resumes on another number of ranks. It exits with 1 if the weights or the rows differ,
and ends with an error if a job hangs, leaves a process behind, or ends in any way but the one intended.
"""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from typing import Any

import psutil

from benchmarks import common, samples
from benchmarks.faults import PLAN
from dppo.errors import EXIT_RESUMABLE
from dppo.runs.folder import RunFolder

SHARED = {"shards": 3, "validation_episodes": 2, "video": False, "callbacks": "benchmarks.faults:FileErrors"}
PPO = {"epochs": 2, "minibatches": 2}
CASES = {
    "joystick": ("Joystick", PPO | {"steps": 500_000, "num_envs": 24, "env_kwargs": "episode_seconds=4"}),
    "dqn": ("CartPole-v1", {"algo": "dqn", "steps": 200_000, "num_envs": 6, "replay_size": 20_000}),
    "child": (
        "benchmarks.faults:ServedPendulum",
        PPO | {"steps": 400_000, "num_envs": 6, "max_episode_steps": 200},
    ),
}
ENDINGS, FILE_ERRORS = 67, 33  # of each case
CHECKPOINT_SECONDS = 0.15  # so often that some kills land in a write
SHARE_IN_START_UP = 0.1
PATIENCE_SECONDS = 120
STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_MARK = "DPPO_KILLS_JOB"


class Launch:
    """A job in a process group of its own. Its processes carry a mark, by which strays are found."""

    def __init__(self, case: str, run: RunFolder, ranks: int, failing_calls: list[int]) -> None:
        env, options = CASES[case]
        options = SHARED | options | {"out": run.path, "ranks": ranks, "checkpoint_every": CHECKPOINT_SECONDS}
        self.run, self.log, self.mark = run, run.path.with_suffix(".log"), os.urandom(8).hex()
        plan = {"folder": str(run.path), "calls": failing_calls, "log": str(run.path.with_suffix(".errors"))}
        self.earlier_launches = _progress(run)[0]
        with open(self.log, "a") as log:
            self.job = subprocess.Popen(
                [sys.executable, "-m", "dppo", "train", env, *common.flags(options)],
                env=os.environ | {PLAN: json.dumps(plan), _MARK: self.mark, "PYTHONPATH": str(common.ROOT)},
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def processes(self) -> list[psutil.Process]:
        found = psutil.process_iter(["environ", "cmdline", "name"])
        return [process for process in found if (process.info["environ"] or {}).get(_MARK) == self.mark]

    def wait_until_past(self, steps: int) -> None:
        saved = self.run.info().steps if self.run.manifest_file.exists() else 0
        self.wait_for(lambda: self.job.poll() is not None or self._is_past(steps, saved), "make progress")

    def wait_for(self, condition: Any, what: str, seconds: float = PATIENCE_SECONDS) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                _send(self.processes(), signal.SIGKILL)
                raise common.BenchmarkError(f"the job did not {what} within {seconds} s; see {self.log}")
            time.sleep(0.02)

    def end(self, seconds: float = PATIENCE_SECONDS) -> int:
        self.wait_for(lambda: self.job.poll() is not None and not self.processes(), "end", seconds)
        return self.job.returncode

    def _is_past(self, steps: int, saved: int) -> bool:
        launches, logged = _progress(self.run)
        return launches > self.earlier_launches and logged >= max(steps, saved)


def end_once(launch: Launch, ranks: int, at_steps: int, rng: random.Random) -> dict[str, Any]:
    """Kills or stops the job, in start-up or soon after the run passes `at_steps`."""
    in_start_up = rng.random() < SHARE_IN_START_UP
    if not in_start_up:
        launch.wait_until_past(at_steps)
    time.sleep(rng.uniform(0, 2.0 if in_start_up else CHECKPOINT_SECONDS))
    if launch.job.poll() is not None:
        raise common.BenchmarkError(f"the job ended by itself; see {launch.log}")

    number, everyone = rng.choice([signal.SIGKILL] * 4 + [*STOP_SIGNALS]), launch.processes()
    logged, began = _progress(launch.run)[1], time.monotonic()
    if number == signal.SIGKILL and ranks > 1 and not in_start_up and rng.random() < 0.5:
        target = "one rank"
        _send([rng.choice([p for p in everyone if p.info["cmdline"][2:4] == ["-m", "dppo"]])], number)
    elif number == signal.SIGKILL:
        target = "every process"
        _send(everyone, number)
        # It may have been starting more.
        launch.wait_for(lambda: not _send(launch.processes(), number), "die")
    elif in_start_up or rng.random() < 0.5:
        target = "the process group"
        os.killpg(launch.job.pid, number)
    else:
        target = "every process but MPI's own"  # as SLURM signals a step
        _send([p for p in everyone if not p.info["name"].startswith(("mpiexec", "hydra"))], number)
    code = launch.end()
    if (
        number != signal.SIGKILL
        and not in_start_up
        and (code != EXIT_RESUMABLE or launch.run.info().status != "stopped")
    ):
        raise common.BenchmarkError(
            f"{number.name} to {target} at {logged} steps gave {code}; see {launch.log}"
        )
    is_torn = any(launch.run.checkpoints.glob("**/*.partial"))
    return {
        "fault": number.name,
        "target": target,
        "ranks": ranks,
        "moment": "start-up" if in_start_up else "write" if is_torn else "training",
        "seconds_to_end": round(time.monotonic() - began, 2),
    }


def measure(case: str, seed: int) -> dict[str, Any]:
    work = common.WORK / "kills" / case
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    calm, troubled, error_log = (
        RunFolder(work / "calm"),
        RunFolder(work / "troubled"),
        work / "troubled.errors",
    )
    common.train(CASES[case][0], calm.path, SHARED | CASES[case][1])
    error_log.touch()

    def calls_to_fail(due: int) -> list[int]:
        """Among those that read the checkpoint and write the next. A kill may come first; then they stay due."""
        return rng.sample(range(1, 120), max(0, due - len(error_log.read_text().splitlines())))

    rng, endings, ranks = random.Random(f"{case} {seed}"), list[dict[str, Any]](), 0
    for count, at_steps in enumerate(sorted(rng.sample(range(int(0.6 * calm.info().steps)), ENDINGS)), 1):
        ranks = rng.choice([other for other in (1, 2, 3) if other != ranks])
        launch = Launch(case, troubled, ranks, calls_to_fail(FILE_ERRORS * count // ENDINGS))
        endings.append(end_once(launch, ranks, at_steps, rng))
        print(case, count, endings[-1], f"saved {_progress(troubled)[1]:,}", flush=True)
    if (last := Launch(case, troubled, 2, calls_to_fail(FILE_ERRORS))).end(10 * PATIENCE_SECONDS):
        raise common.BenchmarkError(f"the last launch failed; see {last.log}")

    faults = [*endings, *map(json.loads, error_log.read_text().splitlines())]
    hashes = [run.info().weights_sha256 for run in (calm, troubled)]
    return {
        "faults": len(faults),
        **{
            key: dict(Counter(own[key] for own in faults if key in own))
            for key in ("fault", "target", "moment", "call")
        },
        "longest_end_seconds": max(ending["seconds_to_end"] for ending in endings),
        "weights_sha256": hashes,
        "weights_equal": hashes[0] == hashes[1],
        "rows": len(timeless_rows(troubled)),
        "rows_equal": timeless_rows(calm) == timeless_rows(troubled),
    }


def timeless_rows(run: RunFolder) -> list[dict[str, Any]]:
    return [
        {k: v for k, v in row.items() if not k.startswith("time/")} for row in common.read_metrics(run.path)
    ]


def _send(processes: list[psutil.Process], number: int) -> list[psutil.Process]:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    return processes


def _progress(run: RunFolder) -> tuple[int, int]:
    info = run.info() if run.manifest_file.exists() else None
    return (info.launches, info.logged_steps) if info else (0, 0)


def main() -> int:
    args = samples.parse_arguments("kills", __doc__, CASES, repeats=1)
    if not args.table:
        for number in STOP_SIGNALS:  # under nohup, the jobs would inherit that a signal is ignored
            if signal.getsignal(number) == signal.SIG_IGN:
                signal.signal(number, lambda *_: None)
        settings = {"shared": SHARED, "cases": CASES, "checkpoint_seconds": CHECKPOINT_SECONDS}
        saved = samples.Samples(args.file, settings, args.fresh)
        for seed in range(args.repeats):
            for case in args.cases:
                if not saved.has(case=case, seed=seed):
                    saved.add(case=case, seed=seed, **measure(case, seed))
    results = samples.read(args.file)["samples"]
    header = ["", "Kills", "Stop signals", "File errors", "Slowest end, s", "Equal weights", "Equal rows"]
    kinds = (["SIGKILL"], [number.name for number in STOP_SIGNALS], ["ESTALE", "EIO"])
    rows = [
        [
            own["case"],
            *(sum(own["fault"].get(name, 0) for name in names) for names in kinds),
            f"{own['longest_end_seconds']:.1f}",
            *("yes" if own[key] else "**no**" for key in ("weights_equal", "rows_equal")),
        ]
        for own in results
    ]
    print(common.markdown_table(header, rows))
    return 0 if all(own["weights_equal"] and own["rows_equal"] for own in results) else 1


if __name__ == "__main__":
    sys.exit(main())
