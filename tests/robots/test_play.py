"""dppo play: the player by itself, and the page in a real browser."""

import re
import signal
import socket
import subprocess
import sys

import numpy as np
import psutil
import pytest
import viser
from selenium.webdriver import ActionChains
from selenium.webdriver.support.ui import WebDriverWait
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import dppo
from dppo.cli import main
from dppo.play.player import Player
from dppo.play.serving import open_server
from tests.support import TINY, train_tiny

pytestmark = pytest.mark.slow


def player_of(env, **options):
    train_tiny(env, "run", **options)
    return Player(lambda: dppo.load_policy("run"), {})


def test_a_steered_command_outlasts_new_draws_resets_and_the_time_limit():
    player = player_of("Joystick", env_kwargs={"episode_seconds": 0.1, "commands.velocity.every": 0.02})
    player.steer("velocity", [0.5, 0, -1])
    player.reset()
    for _ in range(10):
        player.step()
    assert player.command("velocity").tolist() == [0.5, 0, -1] and player.episodes == 2
    player.release()
    player.step()
    assert player.command("velocity")[0] != 0.5 and player.last_ending == "the time limit"
    assert player.rewards.keys() == player.env.task.rewards.keys()


def test_a_push_goes_to_the_object_of_an_arm_and_a_newer_checkpoint_is_noticed():
    player = player_of("Lift")
    player.push(0.7)
    first = player.env.state().free_columns("cube")[1]
    assert np.linalg.norm(player.env.state().qvel[0, first : first + 2]) == pytest.approx(0.7)
    assert player.newer_policy() is None
    train_tiny("Lift", "run", steps=2 * TINY["steps"])
    assert player.newer_policy().steps == 2 * player.policy.steps


def test_what_cannot_be_played_is_refused(capsys):
    train_tiny("CartPole-v1", "pole")
    assert main(["play", "pole"]) == 2 and "CartPole-v1 is none" in capsys.readouterr().err
    train_tiny("Reach", "arm")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["play", "arm", "--port", str(taken.getsockname()[1])]) == 2
    assert "Choose another --port" in capsys.readouterr().err


def test_a_page_from_another_site_is_turned_away():
    server = open_server("127.0.0.1", 0)
    try:
        url, protocols = f"ws://127.0.0.1:{server.get_port()}", [f"viser-v{viser.__version__}"]
        with connect(url, origin="http://localhost:9000", subprotocols=protocols, proxy=None) as local:
            assert local.recv(20)
        with pytest.raises(InvalidStatus, match="403"):
            connect(url, origin="https://localhost.example", subprotocols=protocols, proxy=None)
    finally:
        server.stop()


@pytest.mark.full
def test_the_page_is_steered_by_keys_follows_the_run_and_is_served_to_this_machine_alone(browser):
    train_tiny("Joystick", "run")
    command = [sys.executable, "-m", "dppo", "play", "run", "--port", "0", "--follow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://\S+\d", server.stdout.readline())[0]
            listening = [
                each.laddr.ip
                for each in psutil.Process(server.pid).net_connections()
                if each.status == "LISTEN"
            ]
            assert listening == ["127.0.0.1"]
            browser.set_window_size(800, 500)
            browser.get(url)

            def until(script):
                WebDriverWait(browser, 120).until(
                    lambda _: browser.execute_script(f"return {script}"), script
                )

            def status(text):
                until(f"document.getElementById('status')?.textContent.includes('{text}')")

            status(f"Policy after {TINY['steps']:,} steps")
            until("document.getElementById('rewards').textContent.includes('foot_lift')")
            ActionChains(browser).send_keys("p").perform()
            status("paused")
            ActionChains(browser).send_keys("niij").perform()
            status("Your velocity: 0.5, 0, 0.25")
            ActionChains(browser).send_keys("r").perform()
            status(", 0.0 s")
            train_tiny("Joystick", "run", steps=2 * TINY["steps"])
            status(f"Policy after {2 * TINY['steps']:,} steps")
        finally:
            server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0
