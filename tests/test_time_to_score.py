"""The arithmetic behind a published figure."""

import pytest

from benchmarks.peers.finish import Finish
from benchmarks.time_to_score import median_seconds


def test_a_score_is_reached_by_the_mean_of_the_latest_twenty_episodes():
    finish = Finish(100)
    assert not finish.add(1000, 19, 0)  # too few
    finish = Finish(100)
    assert not finish.add(0, 15, 0)
    assert not finish.add(200, 14, 0)  # 2800 / 29
    assert finish.add(0, 6, 0)  # the first group has left: 2800 / 20


@pytest.mark.parametrize(
    ("reached", "stopped", "expected"),
    [
        ([1, 2, 3, 4, 5], [], (3, False)),
        ([1, 2, 3], [9, 9], (3, False)),
        ([1, 2], [9, 9, 9], (9, True)),
        ([], [7, 8, 9], (7, True)),
        ([1, 5, 6, 7], [2], (5, True)),
    ],
)
def test_a_median_with_stopped_or_missing_runs_is_a_lower_bound(monkeypatch, reached, stopped, expected):
    monkeypatch.setattr("benchmarks.time_to_score.SEEDS", range(5))
    runs = [{"seconds": s, "reached": s in reached} for s in (*reached, *stopped)]
    assert median_seconds(runs) == expected
