"""Short ways to train, and to build the parts of a trainer without a job around them."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

import dppo
from dppo.algorithms import algorithm_named
from dppo.algorithms.body import BodySpec
from dppo.config import idle
from dppo.envs.checks.probe import probe
from dppo.envs.factory import EnvFactory
from dppo.envs.workers.batch import Workers
from dppo.launch.command import read_command
from dppo.launch.plan import make_plan
from dppo.parallel import watchdog
from dppo.parallel.launcher import find_mpiexec
from dppo.parallel.reductions import Reducer
from dppo.parallel.world import World
from dppo.streams.objective import observe
from tests.warm import WarmProcess, warm_rank

ROOT = Path(__file__).parent.parent
_GREP = shutil.which("grep")
QUIET = {"video": False, "validate_every": 0, "tensorboard": False, "log_level": "warning", "sim_threads": 1}
TINY = QUIET | {
    "preset": False,
    "num_envs": 5,
    "rollout_steps": 8,
    "epochs": 2,
    "minibatches": 2,
    "hidden": [8],
    "steps": 160,
}


def unavailable(reason):
    """In CI nothing may be skipped unnoticed."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def mostly_full(cases, short=1):
    """Cases for `parametrize`, of which all but the first few run only with --all."""
    wrapped = [pytest.param(*case) if isinstance(case, tuple) else pytest.param(case) for case in cases]
    return [
        *wrapped[:short],
        *(pytest.param(*case.values, marks=pytest.mark.full) for case in wrapped[short:]),
    ]


def toy(name):
    return f"{ROOT / 'tests' / 'toys.py'}:{name}"


def worker_toy(name):
    return f"{ROOT / 'tests' / 'worker_toys.py'}:{name}"


def agent_toy(name):
    return f"{ROOT / 'tests' / 'agent_toys.py'}:{name}"


def tensor_toy(name):
    return f"{ROOT / 'tests' / 'tensor_toys.py'}:{name}"


def plan_of(given, ranks=1, gpus=0):
    """`gpus` is how many each rank sees, or a list of that."""
    return make_plan(read_command(given, ranks), World(), gpus if isinstance(gpus, list) else [gpus] * ranks)


def train_tiny(env, out, **options):
    return dppo.train(env, out=out, **TINY | options)


def rows(run, timings=False):
    lines = (Path(run) / "metrics.jsonl").read_text().splitlines()
    return [
        {k: v for k, v in json.loads(line).items() if timings or not k.startswith("time/")} for line in lines
    ]


def python(*arguments, ranks=None, cwd=None, cold=False):
    """A `cold` process makes its own imports, and so heeds the variables that libraries read as they load."""
    if ranks or cold:
        launcher = [find_mpiexec(), "-n", str(ranks)] if ranks else []
        command = [*launcher, *([sys.executable] if cold else warm_rank()), *map(str, arguments)]
        return subprocess.run(
            command, capture_output=True, text=True, cwd=cwd, timeout=1780, stdin=subprocess.DEVNULL
        )
    with tempfile.TemporaryFile("a+") as stdout, tempfile.TemporaryFile("a+") as stderr:
        process = WarmProcess(arguments, cwd, os.environ, [stdout.fileno(), stderr.fileno()])
        try:
            code = process.wait()
        finally:
            process.kill()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(arguments, code, stdout.read(), stderr.read())


def without_sentinels():
    """A sentinel takes longer to start than a tiny run takes to train. The tests of faults have the real one."""

    def stand_in(_descriptor):
        return subprocess.Popen([_GREP, "-q", '"leaving"'], stdin=subprocess.PIPE, bufsize=0)

    return mock.patch.object(watchdog, "start_sentinel", stand_in)


def allowing_unread_options():
    """For a table of runs that share their small sizes, although each reads only some."""
    return mock.patch.object(idle, "NEEDS", ())


def cli(*arguments, **how):
    return python("-P", "-m", "dppo", *arguments, **how)


class Rig:
    """An algorithm and its shards in this process. Attributes in the singular are the first body's."""

    def __init__(self, env, on="cpu", **options):
        named = {"envs": env} if isinstance(env, list) else {"env": env}
        self.config = config = dppo.Config(**named, **TINY | {"shards": 1} | options)
        factories = {name: EnvFactory(own, device=on) for name, own in config.by_body().items()}
        for factory in factories.values():
            factory.workers = Workers(config.env_workers or 0)
        tasks = [BodySpec(name, factory.config, probe(factory)) for name, factory in factories.items()]
        self.algorithm = algorithm_named(config.algo)(config, tasks, Reducer(World(), config.shards), on)
        self.gradient_note = self.algorithm.gradient_note()
        self.bodies = self.algorithm.bodies
        for body in self.bodies:
            self.algorithm.host(body, range(config.shards), factories[body.name])
            for group in body.groups:
                group.start()
        body = self.bodies[0]
        self.group = body.groups[0]
        self.interface, self.model, self.streams, self.shards = (
            body.interface,
            body.model,
            body.streams,
            body.shards,
        )

    @property
    def estimator(self):
        return self.algorithm.estimators[self.bodies[0]]

    def ran_compiled(self):
        """Whether the kernels have run every loss so far."""
        return self.algorithm.uses_kernels and not any(shard.losses_in_torch for shard in self.shards)

    def collect(self):
        return self.algorithm.collect()[0]

    def buffers(self, rollouts):
        return self.bodies[0].rollout_buffers(rollouts)

    def minibatch(self, buffer, selection):
        return dppo.Minibatch(self.bodies[0], self.shards[:1], [buffer], [selection])

    def replay_batch(self, indices):
        (batches,) = self.algorithm.batches(lambda _: [indices])
        return batches.make([0])

    def advantages(self, rollouts):
        return self.algorithm.compute_advantages(self.bodies[0], rollouts, 0.0)

    def objectives(self, progress=0.0):
        return observe(self.streams, self.shards, self.collect(), progress)

    def iterate(self, times=1):
        for _ in range(times):
            self.algorithm.iterate(rollouts := self.algorithm.collect(), 0.0)
        return rollouts[0]
