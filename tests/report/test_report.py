import csv
import html
import json
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from dppo.cli import main
from dppo.report import tables
from dppo.report.groups import sort_into_tasks
from dppo.report.panels import Panels, View
from dppo.report.runs import load_runs
from dppo.runs.collection import collect
from dppo.runs.lock import RunLock
from tests.support import toy, train_tiny
from tests.written_runs import write_run, write_seeds

RETURN = "episode/return_mean"


def report(*arguments):
    """Returns the page's text."""
    assert main(["report", "runs", *arguments]) == 0
    return html.unescape(Path("report/index.html").read_text())


def table(name, *columns):
    with open(f"report/tables/{name}.csv") as stream:
        rows = [[row[column] for column in columns] for row in csv.DictReader(stream)]
    return [
        [round(float(cell), 9) if cell.lstrip("-")[:1].isdigit() else cell for cell in row] for row in rows
    ]


def drawings():
    (task,) = sort_into_tasks(load_runs(collect(["runs"]), [])[0])
    return {drawing.name: drawing for drawing in Panels(task, View(smoothing=0), {}).drawings()}


@pytest.mark.slow
def test_two_groups_get_their_scores_a_comparison_curves_and_every_format(capsys):
    write_seeds("runs/fast", [10, 20, 40, 1000], lr=0.01)
    write_seeds("runs/slow", [1, 2, 15], lr=0.001)
    page = report("--smooth", "0")
    assert table("CartPole-v1-scores", "group", "seeds", "steps", "IQM", "mean") == [
        ["ppo, lr=0.001", 3, 1000, 6, 6],
        ["ppo, lr=0.01", 4, 1000, 30, 267.5],
    ]
    assert table("CartPole-v1-comparison", "A", "IQM of A less B", "P(A > B)") == [
        ["ppo, lr=0.01", 24, round(11 / 12, 9)]
    ]
    curves = table("curves", "group", "axis", "x", "seeds", "mean", "low", "high")
    assert ["ppo, lr=0.001", "steps", 500, 3, 3, 0.5, 7.5] in curves
    assert ["ppo, lr=0.001", "seconds", 5, 3, 3, 0.5, 7.5] in curves
    assert "2 groups of 3 to 4 seeds" in page and "not smoothed" in page
    assert Path("report/figures/CartPole-v1-return.pdf").read_bytes().startswith(b"%PDF")
    assert Path("report/figures/CartPole-v1-return.png").read_bytes().startswith(b"\x89PNG")
    assert "6.0 [1.0, 15.0]" in capsys.readouterr().out
    for kind in ("md", "tex"):
        assert "6.0 [1.0, 15.0]" in Path(f"report/tables/CartPole-v1-scores.{kind}").read_text()


@pytest.mark.slow
def test_unfinished_runs_are_scored_fairly_and_none_goes_unmentioned():
    write_seeds("runs/done", [10, 20], lr=0.1)
    write_run("runs/done/died", {RETURN: [-99]}, "dead", seed=7, steps=1000, lr=0.1)
    write_run("runs/going/behind", {RETURN: [1, 2]}, "stopped", steps=1000)
    ahead = write_run("runs/going/ahead", {RETURN: [3, 4, 50]}, "dead", seed=1, steps=1000)
    with open(ahead.metrics_file, "a") as stream:
        stream.write('{"steps": 400, "episode/return_mean": 12')
    write_run("runs/fresh", {RETURN: []}, "dead", steps=1000)
    write_run("runs/torn", {RETURN: [1]}).manifest_file.write_text("")
    with RunLock(ahead.path):
        page = report()
    assert table("CartPole-v1-scores", "seeds", "not scored", "steps", "mean") == [
        [2, "", 200, 3],
        [2, 1, 1000, 15],
    ]
    assert table("CartPole-v1-comparison", "caution") == [["at 1,000 and 200 steps"]]
    assert ["going/ahead", "running", 300, 4] in table("runs", "run", "status", "steps", "score")
    for words in ("done/died (dead)", "fresh (no metrics yet", "torn (unreadable", "Dotted", "over 2% of"):
        assert words in page


@pytest.mark.slow
def test_costs_time_and_the_slowest_rank_are_added_up_from_the_rows():
    times = {"env_mean": 0.4, "env_max": 0.45, "act_mean": 0.1, "act_max": 0.1, "learn_mean": 0.2}
    times |= {"learn_max": 0.4, "wait_mean": 0.3, "wait_min": 0.05}
    rows = {f"time/{name}": [value] * 4 for name, value in times.items()} | {RETURN: [1] * 4}
    options = {"ranks": 3, "cost_limit": 25, "cost_keys": "heat", "seconds": {"validation": 1.0}}
    slowest = {"time/slowest_rank": [2, 0, 2, 2]}
    write_run("runs/a", rows | slowest | {"episode/cost/heat_mean": [90, 50, 30, 24]}, **options)
    write_run("runs/b", rows | {"episode/cost/heat_mean": [90, 50, 30, 28]}, seed=1, **options)
    report()
    assert table("CartPole-v1-costs", "constraint", "limit", "mean cost", "highest", "within the limit") == [
        ["cost/heat", 25, 26, 28, 1]
    ]
    assert table(
        "CartPole-v1-time", "steps/s", "seconds a run", "env", "act", "learn", "wait", "validation"
    ) == [[100, 5, 0.32, 0.08, 0.16, 0.24, 0.2]]
    assert table(
        "CartPole-v1-ranks", "run", "slowest rank", "slowest in", "time lost", "most uneven phase"
    ) == [
        ["a", 2, 0.75, 0.25, "learn"],
        ["b", "", "", 0.25, "learn"],
    ]
    axes = Figure().add_subplot()
    *_, (rule, label) = drawings()["cost/heat"].draw(axes)
    assert (rule.get_ydata(), label) == ([25, 25], "limit 25")


def test_each_body_of_a_multi_task_run_has_its_own_curve_and_cost():
    rows = {RETURN: [2, 3], f"body/A-v0/{RETURN}": [1, 2], f"body/ns_B-v0/{RETURN}": [3, 4]}
    rows |= {"body/A-v0/episode/cost_mean": [9, 4], "body/ns_B-v0/episode/cost_mean": [9, 6]}
    write_run("runs/both", rows, env="", envs=["A-v0", "ns/B-v0"], cost_limit=5)
    found = drawings()
    assert found["return"].title == "A-v0 + ns/B-v0"
    curves = [
        found[name].lines[0].curve.mean.tolist() for name in ("A-v0-return", "ns_B-v0-return", "A-v0-cost")
    ]
    assert curves == [[1, 2], [3, 4], [9, 4]]
    (task,) = sort_into_tasks(load_runs(collect(["runs"]), [])[0])
    assert tables.bodies(task).shown_rows() == [["A-v0", "ppo", "1", "2.00"], ["ns_B-v0", "ppo", "1", "4.00"]]
    assert [(row[0], row[-1]) for row in tables.costs(task).rows] == [("A-v0", 1), ("ns_B-v0", 0)]


def test_options_are_ranked_within_each_seed_before_they_are_averaged():
    for seed, (first, second) in enumerate([(0.9, 0.1), (0.3, 0.7)]):
        rows = {"option/use_0_mean": [first], "option/use_1_mean": [second]}
        write_run(f"runs/{seed}", rows, seed=seed, algo="option-critic", options=2)
    assert drawings()["option-use"].rows[0][1] == pytest.approx([0.8, 0.2])


def test_of_many_groups_the_highest_get_the_colours():
    for index in range(13):
        write_seeds(f"runs/{index}", [index], epochs=index + 1)
    labels = [label for _, label in drawings()["return"].draw(Figure().add_subplot())]
    assert labels == [*(f"ppo, epochs={epochs} (n=1)" for epochs in range(4, 14)), "3 lower groups"]


@pytest.mark.slow
def test_real_runs_get_the_panels_of_their_features_and_no_others():
    plain = {"return", "return-by-time", "validation", "time"}
    options = {"validate_every": 80, "validation_episodes": 1, "max_episode_steps": 6}
    train_tiny("CartPole-v1", "runs/run", **options)
    assert drawings().keys() == plain
    Path("runs").rename("plain")
    train_tiny(toy("Counter"), "runs/run", algo="option-critic", curiosity="rnd", cost_limit=1, **options)
    features = {"cost", "cost-multiplier", "curiosity-reward", "curiosity-ratio"}
    features |= {"final_info/success_mean", "validation/final_info/success_mean"}
    assert drawings().keys() == plain | features | {"option-duration", "option-entropy", "option-use"}
    Path("runs").rename("features")
    train_tiny(["CartPole-v1", "Acrobot-v1"], "runs/run", hidden=[8, 8], **options)
    of_bodies = {
        f"{body}-{name}" for body in ("CartPole-v1", "Acrobot-v1") for name in ("return", "validation")
    }
    assert drawings().keys() == plain | of_bodies


@pytest.mark.slow
def test_a_new_report_replaces_the_last_and_nobody_elses_files(capsys):
    write_run("runs/a", {RETURN: [1], "update/lr": [0.5]})
    report("--plot", "update/lr")
    Path("report/figures/mine.png").write_text("mine")
    assert Path("report/figures/CartPole-v1-update-lr.pdf").exists()
    listing = Path("report/.dppo-report.json")
    listing.write_text(json.dumps([*json.loads(listing.read_text()), "../runs/a/run.json"]))
    report()
    assert not Path("report/figures/CartPole-v1-update-lr.pdf").exists()
    assert Path("report/figures/mine.png").exists() and Path("runs/a/run.json").exists()

    Path("index.html").write_text("mine")
    assert main(["report", "runs", "--out", "."]) == 2
    assert "index.html is not from a report" in capsys.readouterr().err
    assert Path("index.html").read_text() == "mine" and not Path("figures").exists()


def test_runs_read_in_other_processes_keep_their_own_rows():
    write_seeds("runs", range(16), rows=1)
    runs, _ = load_runs(collect(["runs"]), [])
    assert [(run.name, run.columns.final(RETURN)) for run in runs] == [(f"seed{n}", n) for n in range(16)]


def test_against_time_finished_seeds_are_drawn_until_the_quickest_ends():
    write_run("runs/quick", {RETURN: [1, 2]})
    write_run("runs/slow", {RETURN: [1, 4], "time/train_seconds": [1, 5]}, seed=1)
    curve = drawings()["return-by-time"].lines[0].curve
    assert (curve.x.tolist(), curve.mean.tolist()) == ([1, 2], [1, (2 + 1.75) / 2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "absent is not a run folder"),
        (["runs/fresh"], "nothing to report"),
        (["runs", "--metric", "episode/return"], "Did you mean episode/return_mean?"),
        (["runs", "--metric", "return"], "Did you mean episode/return_mean"),
        (["runs", "--plot", "time/train_secs"], "Did you mean time/train_seconds?"),
        (["runs", "--smooth", "10"], "at most 1"),
        (["runs", "--x", "episodes"], "invalid choice"),
        (["runs", "--out", "runs/a/run.json/x"], "is not a folder"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(arguments, message, capsys):
    write_run("runs/a", {RETURN: [1]})
    write_run("runs/fresh", {RETURN: []}, "dead", steps=5)
    assert main(["report", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not Path("report").exists()


@pytest.mark.slow
def test_few_seeds_get_no_iqm_a_lone_value_no_curve_and_terms_and_success_their_panels():
    rows = {
        "episode/return_mean": [1, 2, 3],
        "validation/return_mean": [None, None, 3],
        "final_info/success_mean": [0, 0.5, 1],
        "info/reward/speed_mean": [1, 2, 4],
        "info/reward_ctrl_mean": [0, 0, -1],
    }
    for seed in range(3):
        write_run(f"all/seed{seed}", rows, seed=seed)
    assert main(["report", "all"]) == 0
    assert "IQM" not in Path("report/tables/CartPole-v1-scores.csv").read_text()
    figures = " ".join(path.name for path in Path("report/figures").glob("*.png"))
    assert "reward-terms" in figures and "success" in figures and "validation" not in figures
    curves = table("curves", "group", "x", "mean")
    assert [row[2] for row in curves if row[0] == "speed"] == [1, 2, 4]
    assert "-scores" in figures and "Brackets are" in Path("report/index.html").read_text()
    assert main(["report", "all/seed0", "--out", "one"]) == 0
    page = Path("one/index.html").read_text()
    assert "Brackets" not in page and "bootstrap interval," not in page
    assert not list(Path("one/figures").glob("*-scores.png"))
