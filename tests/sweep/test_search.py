"""The search with the real Optuna, on runs whose scores are a known function of their settings."""

import math
import tomllib
from dataclasses import replace
from pathlib import Path

import optuna
import pytest

from dppo.errors import InputError
from dppo.sweep.search import STUDY, Search
from dppo.sweep.spec import read_sweep
from tests.written_runs import write_run


def search(options=None, **flags):
    base = {"env": "CartPole-v1", "steps": 100, "out": "dir"} | (options or {})
    sweep = read_sweep(base, {"search": {"lr": "1e-6..1:log"}} | flags, None)
    sweep.records.mkdir(parents=True, exist_ok=True)
    (opened := Search(sweep)).open()
    return opened


def train(planned, **metrics):
    rows = {f"episode/{name}_mean": [value] for name, value in metrics.items()}
    write_run(planned.trial.path, rows, **planned.options)


def trials_on_record(opened):
    return optuna.load_study(study_name=STUDY, storage=opened.storage).trials


def best_lr():
    return tomllib.loads(Path("dir/_sweep/best.toml").read_text())["lr"]


@pytest.mark.slow
@pytest.mark.parametrize("sign", [1, -1])
def test_the_search_closes_in_on_the_best_setting(sign):
    opened, distances = search(trials=30, minimize=sign < 0), []
    for task in range(30):
        (planned,) = opened.begin(task)
        distances.append(abs(math.log10(planned.options["lr"]) + 2))
        train(planned, **{"return": -sign * distances[-1]})
        opened.conclude(task)
    assert sum(distances[-10:]) / 10 < 1  # random settings average 1.67
    assert opened.unfinished() == [] and opened.verdict()[1].startswith(
        f"trial{distances.index(min(distances)):03}"
    )
    assert best_lr() == pytest.approx(0.01, rel=0.5)


def test_another_process_resumes_the_same_settings_and_scores_the_mean_of_the_seeds():
    first, second = search(seeds="0 1").begin(3)
    train(first, **{"return": 1})
    search(seeds="0 1").conclude(3)
    resumed = search(seeds="0 1", trials=25)
    assert resumed.begin(3) == [first, second] and 3 in resumed.unfinished()
    train(second, **{"return": 4})
    resumed.conclude(3)
    assert [trial.value for trial in trials_on_record(resumed)] == [2.5]


def test_a_failure_is_on_record_and_so_is_its_later_success():
    opened = search(trials=1)
    (planned,) = opened.begin(0)
    planned.trial.failure_file.write_text("out of memory")
    opened.conclude(0)
    assert opened.unfinished() == [0] and opened.begin(0) == [planned]
    train(planned, **{"return": 7})
    opened.conclude(0)
    assert [(t.state.name, t.value) for t in trials_on_record(opened)] == [("FAIL", None), ("COMPLETE", 7)]
    assert opened.unfinished() == []


def test_a_setting_over_its_cost_limit_is_never_the_best():
    opened = search({"cost_limit": (25.0,)}, trials=2)
    train(opened.begin(0)[0], cost=26, **{"return": 100})
    opened.conclude(0)
    assert opened.verdict()[-1] == "No setting met the cost limits." and not opened.best_file.exists()
    train(safe := opened.begin(1)[0], cost=25, **{"return": 1})
    opened.conclude(1)
    assert opened.verdict()[1].startswith("trial001") and best_lr() == safe.options["lr"]


def test_a_misspelt_metric_stops_the_search_and_can_be_corrected_but_one_silent_run_does_not():
    opened = search(metric="episode/lenght_mean", trials=2)
    train(opened.begin(0)[0], length=5)
    with pytest.raises(InputError, match="Did you mean episode/length_mean"):
        opened.conclude(0)
    opened = Search(replace(opened.sweep, metric="episode/length_mean"))
    opened.conclude(0)
    train(opened.begin(1)[0], other=1)
    opened.conclude(1)
    assert [trial.value for trial in trials_on_record(opened)] == [5, None]
    assert "trial001 is finished but has no score" in opened.verdict()[-1]
    with pytest.raises(InputError, match="differs in: metric"):
        search()


def test_a_changed_search_and_a_damaged_journal_are_refused():
    journal = search().journal
    with pytest.raises(InputError, match="differs in: search, gamma"):
        search({"gamma": 0.5}, search={"lr": "0.1..1"})
    journal.write_text("junk\n" + journal.read_text())
    with pytest.raises(InputError, match="can't read the search's journal"):
        search()
