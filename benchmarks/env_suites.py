"""Runs dppo's commands on one task of each third-party suite, as a user would.

Each suite is installed into a venv that lies over this one, with whatever MuJoCo and Gymnasium it asks for.
A suite passes `check`, trains on two ranks, ends on the same weights when it is stopped on one rank and resumed on
two, is scored and filmed by `eval`, and is exported in both formats. It exits with 1 if any of that fails.
"""

import json
import shlex
import shutil
import site
import sys
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import common, samples
from dppo.errors import EXIT_RESUMABLE


class Suite(NamedTuple):
    title: str
    packages: tuple[str, ...]
    env: str
    """With the flags that it needs."""
    has_picture: bool = True


SUITES = {
    "dm_control": Suite("dm_control", ("shimmy[dm-control]", "dm_control"), "dm_control/cheetah-run-v0"),
    "fetch": Suite("Gymnasium-Robotics", ("gymnasium-robotics", "mujoco==3.3.0"), "FetchReachDense-v4"),
    "metaworld": Suite("Meta-World", ("metaworld",), "Meta-World/MT1 --env-kwargs env_name=reach-v3 seed=0"),
    "myosuite": Suite("MyoSuite", ("myosuite",), "myoElbowPose1D6MRandom-v0"),
    "envpool": Suite("EnvPool", ("envpool",), "envpool:HalfCheetah-v4"),
    "popgym": Suite("POPGym", ("popgym",), "popgym-RepeatPreviousEasy-v0", has_picture=False),
    "atari": Suite("ale-py", ("ale-py", "opencv-python-headless"), "ALE/Pong-v5"),
}
SHORT = {
    "steps": 2048,
    "num_envs": 4,
    "shards": 2,
    "rollout_steps": 64,
    "epochs": 1,
    "validation_episodes": 2,
    "video": False,
}
STEPS = ("check", "train", "resume", "eval", "video", "export")


def install(name: str, packages: tuple[str, ...]) -> Path:
    """The Python of a venv that has these packages, and finds all else in this one."""
    venv = common.WORK / "suites" / f"venv-{name}"
    python, stamp = venv / "bin" / "python", venv / "installed"
    if not stamp.exists() or stamp.read_text() != repr(packages):
        print(f"Installing {' '.join(packages)} into {venv}.", file=sys.stderr)
        common.run([sys.executable, "-m", "venv", "--clear", venv])
        own, shared = next(venv.glob("lib/*/site-packages")), venv / "shared"
        shared.mkdir()
        for entry in Path(site.getsitepackages()[0]).iterdir():
            (shared / entry.name).symlink_to(entry)
        (own / "shared.pth").write_text(f"import site; site.addsitedir({str(shared)!r})\n")
        pip = [python, "-m", "pip", "install", "--no-compile"]
        common.run([*pip, "--ignore-installed", f"mpich=={common.versions()['mpich']}"])  # found by its venv
        common.run([*pip, *packages])
        for entry in own.iterdir():  # MuJoCo would mix the modules of two versions
            (shared / entry.name).unlink(missing_ok=True)
        stamp.write_text(repr(packages))
    return python


def measure(name: str) -> dict[str, Any]:
    suite, python, work = SUITES[name], install(name, SUITES[name].packages), common.WORK / "suites" / name
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    env = shlex.split(suite.env)

    def dppo(*arguments: Any, codes: tuple[int, ...] = (0,)) -> str:
        return common.run([python, "-m", "dppo", *arguments], work, codes)

    def answer(*arguments: Any, **how: Any) -> Any:
        return json.loads(dppo(*arguments, "--json", **how).splitlines()[-1])

    findings = answer("check", *env, codes=(0, 1))
    train = ["train", *env, *common.flags(SHORT)]
    dppo(*train, "--out", "straight", "--ranks", 2)
    dppo(*train, "--out", "resumed", "--stop-after-steps", 700, codes=(EXIT_RESUMABLE,))
    dppo(*train, "--out", "resumed", "--ranks", 2)
    straight, resumed = answer("info", "straight"), answer("info", "resumed")
    video = ["--video", "video.mp4", "--video-seconds", 2] if suite.has_picture else []
    scores = answer("eval", "straight", "--episodes", 3, "--ranks", 2, *video)
    dppo("export", "straight", "--out", "policy.safetensors")
    exported = answer("eval", "policy.safetensors", "--episodes", 3, "--trust-code")
    onnx = answer("export", "straight", "--out", "policy.onnx")
    distributions = [
        package.partition("[")[0].partition("=")[0].replace("_", "-") for package in suite.packages
    ]
    return {
        "versions": common.versions([*distributions, "mujoco", "gymnasium"], python),
        "findings": {topic: own["text"] for topic, own in findings.items() if own["verdict"] != "ok"},
        "final_info": scores["final_info"],
        "check": all(own["verdict"] != "problem" for own in findings.values()),
        "train": straight["status"] == "finished" and bool(straight["validation"]),
        "resume": straight["weights_sha256"] == resumed["weights_sha256"],
        "eval": scores["episodes"] == 3,
        "video": "video" in scores if suite.has_picture else None,
        "export": exported["returns"] == scores["returns"] and onnx["verified_actions"] > 0,
    }


def table(results: list[dict[str, Any]]) -> str:
    words = {True: "yes", False: "**no**", None: "no picture"}
    rows = []
    for own in results:
        suite = SUITES[own["case"]]
        version = next(v for name, v in own["versions"].items() if name not in ("python", "shimmy"))
        packages = shlex.join(package for package in suite.packages if package != "dm_control")
        cells = [f"{suite.title} {version}", f"`{packages}`", f"`{suite.env}`", own["versions"]["mujoco"]]
        rows.append([*cells, *(words[own[step]] for step in STEPS)])
    header = [
        "Suite",
        "`pip install`",
        "`dppo train`",
        "MuJoCo",
        "Check",
        "Two ranks",
        "Exact resume",
        "Eval",
        "Video",
        "Export",
    ]
    return common.markdown_table(header, rows)


def main() -> int:
    args = samples.parse_arguments("env_suites", __doc__, SUITES, repeats=1)
    if not args.table:
        saved = samples.Samples(args.file, {"options": SHORT}, args.fresh)
        for case in args.cases:
            if not saved.has(case=case):
                saved.add(case=case, **measure(case))
                print(saved.samples[-1], flush=True)
    results = sorted(samples.read(args.file)["samples"], key=lambda own: list(SUITES).index(own["case"]))
    print(table(results))
    return int(any(own[step] is False for own in results for step in STEPS))


if __name__ == "__main__":
    sys.exit(main())
