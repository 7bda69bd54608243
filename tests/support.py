"""Short ways to train, and to build the parts of a trainer without a job around them."""

import json
import subprocess
import sys
from pathlib import Path

import dppo
from dppo.algorithms import algorithm_named
from dppo.envs.factory import EnvFactory
from dppo.envs.probe import probe
from dppo.parallel.launcher import find_mpiexec
from dppo.parallel.reductions import Reducer
from dppo.parallel.world import World
from dppo.rollout.collector import collect
from dppo.rollout.shard import Shard

ROOT = Path(__file__).parent.parent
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


def toy(name):
    return f"{ROOT / 'tests' / 'toys.py'}:{name}"


def train_tiny(env, out, **options):
    return dppo.train(env, out=out, **TINY | options)


def rows(run, timings=False):
    lines = (Path(run) / "metrics.jsonl").read_text().splitlines()
    return [
        {k: v for k, v in json.loads(line).items() if timings or not k.startswith("time/")} for line in lines
    ]


def python(*arguments, ranks=None, cwd=None):
    launcher = [find_mpiexec(), "-n", str(ranks)] if ranks else []
    command = [*launcher, sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, cwd=cwd, timeout=280, stdin=subprocess.DEVNULL
    )


def cli(*arguments, **how):
    return python("-P", "-m", "dppo", *arguments, **how)


class Rig:
    """An algorithm and its shards in this process."""

    def __init__(self, env, **options):
        self.config = config = dppo.Config(env=env, **TINY | {"shards": 1} | options)
        factory = EnvFactory(config)
        self.interface = probe(factory)
        self.algorithm = algorithm_named(config.algo)(
            config, self.interface, Reducer(World(), config.shards), "cpu"
        )
        self.model = self.algorithm.model
        self.shards = [
            Shard(index, config, factory, self.interface, self.model) for index in range(config.shards)
        ]
        for shard in self.shards:
            shard.start()

    def collect(self):
        return [collect(shard, self.model, self.config) for shard in self.shards]

    def iterate(self, times=1):
        for _ in range(times):
            self.algorithm.learn(rollouts := self.collect(), 0.0)
        return rollouts
