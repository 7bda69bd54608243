"""More ranks than any test machine has cores. As a script, this is the ranks' part."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2]))

from dppo.runs.folder import RunFolder
from tests.equal_weights_cases import ANYTHING, DQN, EVERYTHING
from tests.support import python, rows, train_tiny

RANKS = 16
SIZES = {"shards": RANKS, "num_envs": 19, "rollout_steps": 4, "epochs": 1, "steps": 4 * 19 * 4}
CASES = {
    "ppo": (ANYTHING, EVERYTHING | {"chunk_steps": 2}),
    "dqn": ("CartPole-v1", DQN | {"replay_size": 200, "replay_batch": 21, "popart": True}),
}


def train_all(folder, **launch):
    for name, (env, options) in CASES.items():
        train_tiny(env, Path(folder, name), **SIZES | options | launch)


@pytest.mark.full
def test_sixteen_ranks_end_as_one_does_also_across_resumes(tmp_path):
    train_all(tmp_path / "one")
    train_all(tmp_path / "resumed", stop_after_steps=1)
    job = python(
        __file__, tmp_path, ranks=RANKS
    )  # only one, since sixteen imports of torch are most of the time
    assert job.returncode == 0, job.stderr
    assert job.stderr.count("warning") == job.stderr.count("is not met")  # which a cost limit isn't so soon
    for case in CASES:
        midway = RunFolder(tmp_path / "resumed" / case).info()
        assert (midway.status, midway.ranks) == ("stopped", RANKS)
    train_all(tmp_path / "resumed")

    for case in CASES:
        one, sixteen, resumed = (
            RunFolder(tmp_path / run / case).info() for run in ("one", "sixteen", "resumed")
        )
        assert (one.status, one.ranks, sixteen.ranks, resumed.launches) == ("finished", 1, RANKS, 3)
        assert one.weights_sha256 == sixteen.weights_sha256 == resumed.weights_sha256
        assert rows(one.run) == rows(sixteen.run) == rows(resumed.run)


if __name__ == "__main__":
    train_all(Path(sys.argv[1], "sixteen"))
    train_all(Path(sys.argv[1], "resumed"), stop_after_steps=100)
