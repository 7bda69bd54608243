from dppo.report.groups import sort_into_tasks
from dppo.report.runs import load_runs
from dppo.report.videos import choose_videos
from dppo.runs.collection import collect
from tests.written_runs import write_run


def test_every_group_gets_its_latest_video_before_any_gets_a_second():
    for name, seed, lr in (("a0", 0, 0.1), ("a1", 1, 0.1), ("b0", 0, 0.2)):
        run = write_run(name, {"episode/return_mean": [1]}, seed=seed, lr=lr)
        run.videos.mkdir()
        for steps in (50, 100):
            (run.videos / f"step-{steps:012d}.mp4").write_bytes(bytes(10))
    tasks = sort_into_tasks(load_runs(collect(["."]), [])[0])

    def chosen(most_bytes):
        videos, left_out = choose_videos(tasks, most_bytes)
        return [(video.run, video.steps) for video in videos], left_out

    assert chosen(25) == ([("a0", 100), ("b0", 100)], 4)
    assert chosen(40) == ([("a0", 100), ("a0", 50), ("a1", 100), ("b0", 100)], 2)
