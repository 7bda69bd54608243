"""The tiny run that these tests stop, break and resume."""

import json
from pathlib import Path

from dppo.runs.folder import RunFolder
from tests.cluster.jobs import DPPO

STEPS, BATCH = 2048, 32
HANG_TIMEOUT = 6
ARGUMENTS = [
    f"{Path(__file__).with_name('faulty_env.py')}:Walk",
    *f"--steps {STEPS} --num-envs 4 --shards 2 --rollout-steps 8 --epochs 1 --minibatches 1".split(),
    *["--hidden", "8", "--validate-every", "0", "--no-video", "--no-tensorboard", "--device", "cpu"],
    *["--env-workers", "0"],  # these faults are meant for the ranks themselves
]
TRAIN = [*DPPO, "train", *ARGUMENTS, "--out", "run"]
VALIDATED = ["--validate-every", 1024, "--validation-episodes", 2]
WATCHED = [*TRAIN, "--hang-timeout", HANG_TIMEOUT]


def train_on(env, *options):
    """The same run on another class of faulty_env.py."""
    return [*(word.replace(":Walk", f":{env}") for word in TRAIN), *options]


class Run:
    """The run in `folder`, and the files there that steer its env."""

    def __init__(self, folder, name="run"):
        self.home, self.folder = folder, RunFolder(folder / name)

    @property
    def info(self):
        return self.folder.info()

    @property
    def outcome(self):
        """The weights, and every metric that is not a time."""
        rows = map(json.loads, self.folder.metrics_file.read_text().splitlines())
        timeless = [{name: value for name, value in row.items() if "time/" not in name} for row in rows]
        return self.info.status, self.info.weights_sha256, timeless

    def is_training(self):
        return self.folder.metrics_file.exists() and self.folder.metrics_file.stat().st_size > 0

    def hold(self, start, *command, **variables):
        """Starts the job, slowed so that it won't finish, and returns once it trains."""
        self.slow_down()
        job = start(*command, **variables)
        job.wait_for(self.is_training, "it trained")
        return job

    def slow_down(self):
        (self.home / "slow").touch()

    def heal(self):
        for name in ("slow", "fault"):
            (self.home / name).unlink(missing_ok=True)

    def inject(self, rank, fault):
        (self.home / "fault").write_text(f"{rank} {fault}")

    def pid(self, rank):
        return int((self.home / f"pid-{rank}").read_text())

    def assert_stopped_by(self, reason):
        """One checkpoint, which holds every row that was logged."""
        info = self.info
        assert (info.status, info.reason) == ("stopped", reason)
        assert 0 < info.steps == info.logged_steps < STEPS
        assert self.folder.checkpoints_newest_first() == [self.folder.checkpoint(info.steps)]

    def finish(self, start, *prefix):
        self.heal()
        start(*prefix, *TRAIN).ends_with(0)
        return self.outcome
