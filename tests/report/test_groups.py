from dppo.report.groups import sort_into_tasks
from dppo.report.runs import load_runs
from dppo.runs.collection import collect
from tests.written_runs import write_run, write_seeds

ROWS = {"episode/return_mean": [1]}


def groups():
    tasks = sort_into_tasks(load_runs(collect(["."]), [])[0])
    return {
        task.name: {group.label: [run.info.seed for run in group.runs] for group in task.groups}
        for task in tasks
    }


def test_runs_that_differ_only_in_seed_logging_and_shards_are_one_group():
    write_run("x", ROWS, seed=2, video=False, log_every=5)
    write_run("elsewhere/y", ROWS, seed=1, ranks=2)
    assert groups() == {"CartPole-v1": {"ppo": [1, 2]}}


def test_labels_name_what_was_varied_and_not_what_follows_from_the_algorithm():
    write_seeds("a", [1, 2], lr=3e-5)
    write_seeds("b", [1], lr=1e-3)
    write_seeds("c", [1], algo="a2c", lr=1e-3, curiosity="rnd")
    write_seeds("d", [1], env="/some/where/mine.py:Walk", env_kwargs={"g": 2})
    write_seeds("e", [1], env="/some/where/mine.py:Walk")
    assert groups() == {
        "CartPole-v1": {"a2c, curiosity=rnd, lr=0.001": [0], "ppo, lr=3e-05": [0, 1], "ppo, lr=0.001": [0]},
        "mine.py:Walk": {"ppo": [0], "ppo, g=2": [0]},
    }


def test_a_seed_never_counts_twice_in_a_group():
    write_seeds("one", [1, 2], env="Scaling-v0")
    write_seeds("four", [1, 2], env="Scaling-v0", ranks=4)
    write_seeds("before", [1, 2], env="Versions-v0")
    write_seeds("after", [1, 2], env="Versions-v0")
    write_run("run", ROWS, env="Copies-v0")
    write_run("run-copy", ROWS, env="Copies-v0")
    assert groups() == {
        "Copies-v0": {"ppo, copy=1": [0], "ppo, copy=2": [0]},
        "Scaling-v0": {"ppo, shards=1": [0, 1], "ppo, shards=4": [0, 1]},
        "Versions-v0": {"ppo, folder=after": [0, 1], "ppo, folder=before": [0, 1]},
    }


def test_seeds_that_each_start_from_their_own_run_are_a_group_apart_from_fresh_ones():
    for seed in (0, 1):
        write_run(f"tuned{seed}", ROWS, seed=seed, init_from=f"/base/seed{seed}")
        write_run(f"fresh{seed}", ROWS, seed=seed + 2)
    assert groups() == {"CartPole-v1": {"ppo, pretrained=false": [2, 3], "ppo, pretrained=true": [0, 1]}}
