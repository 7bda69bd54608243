"""The page, in a real browser."""

import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from selenium.webdriver.support.ui import WebDriverWait

from dppo.cli import main
from tests.written_runs import write_run

pytestmark = pytest.mark.slow

NAME = '<img src=x onerror="document.title=1"> $\\frac$ {{ 7*7 }} &amp;'


def write_video(path):
    path.parent.mkdir(exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", rate=10, width=64, height=48)
        for shade in range(0, 250, 50):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), shade, np.uint8))))
        container.mux(stream.encode())


def test_the_page_stands_alone_plays_its_videos_and_shows_names_as_text(browser):
    for name, seed, argument in ((NAME, 0, NAME), ("b", 1, NAME), ("c", 0, "plain")):
        rows = {"episode/return_mean": [seed, 5]}
        run = write_run(Path("runs", name), rows, seed=seed, env=f"{NAME}-v0", env_kwargs={"kind": argument})
        write_video(run.videos / "step-000000000200.mp4")
    write_video(run.videos / "step-000000000100-Body-v1.mp4")
    assert main(["report", "runs"]) == 0
    alone = Path("report/index.html").rename("alone.html").absolute()
    shutil.rmtree("report")
    shutil.rmtree("runs")

    browser.set_window_size(500, 800)
    browser.get(alone.as_uri())

    def each(selector, expression):
        return browser.execute_script(
            f"return [...document.querySelectorAll('{selector}')].map(e => {expression})"
        )

    assert browser.title == "runs \N{MIDDLE DOT} dppo report"
    assert each("h2", "e.textContent") == [f"{NAME}-v0", "All runs"]
    assert each("#runs td:first-child", "e.textContent") == [NAME, "b", "c"]
    assert each("img", "e.naturalWidth") == [900] * 4
    assert each("html", "e.scrollWidth <= e.clientWidth") == [True]
    assert "c, Body-v1, at 100 steps" in "".join(each(".videos figcaption", "e.textContent"))
    each("video", "(e.loop = false, e.play(), 0)")
    WebDriverWait(browser, 30).until(lambda _: each("video", "e.ended && e.videoWidth") == [64] * 4)
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []
