"""The controls beside the scene. The browser's events come on other threads, and wait in a queue for the loop."""

import html
import queue
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dppo.play.player import Player
from dppo.robots.library import commands

_OF_VELOCITY = (("forward, m/s", "I", "K"), ("left, m/s", "U", "O"), ("turn, rad/s", "J", "L"))
_KEYS = "I K: forward and back. J L: turn. U O: sideways. N: stop.<br>"
_PRESSES = 4  # from zero to the end of a range


class Panel:
    def __init__(self, server: Any, player: Player, can_follow: bool, follows: bool) -> None:
        self.gui, self.player, self.events = server.gui, player, queue.SimpleQueue[Callable[[], None]]()
        gui = self.gui
        self.status = gui.add_html("")
        self.paused = gui.add_checkbox("Paused", False)
        self.follows = gui.add_checkbox("Newest checkpoint", follows, visible=can_follow)
        self._on("Pause or go on", "P", self._toggle_pause)
        self._on("Reset", "R", player.reset, button=True)
        self.strength = gui.add_slider("Push, m/s", 0.1, 3.0, 0.1, 0.8 if player.env.scene.base else 0.3)
        self._on("Push", "X", lambda: player.push(self.strength.value), button=True)
        self.sliders: dict[str, list[Any]] = {}
        self.handles: dict[str, Any] = {}
        self.keys = ""
        for name, command in player.env.task.commands.items():
            with gui.add_folder(f"Command {name}"):
                self._add_command(
                    server.scene, name, command.function in (commands.velocity, commands.heading)
                )
        if self.sliders:
            self._on("Let the task command", "T", player.release, button=True)
        gui.add_html(f"<p style='margin:0 .8em;font-size:80%'>{self.keys}P: pause. R: reset. X: push.</p>")
        with gui.add_folder("Reward terms"):
            self.table = gui.add_html("")

    def handle_events(self) -> None:
        while not self.events.empty():
            self.events.get()()

    def update(self) -> None:
        player, env = self.player, self.player.env
        for name in self.sliders.keys() - env.steered.keys():
            self._show(name)
        ending = f"<br>The last ended by {html.escape(player.last_ending)}" * bool(player.last_ending)
        for name, values in env.steered.items():
            ending += (
                f"<br>Your {html.escape(name)}: {', '.join(f'{value + 0.0:.3g}' for value in values[0])}"
            )
        self.status.content = (
            f"<p id='status' style='margin:0 .8em'>Policy after {player.policy.steps:,} steps<br>"
            f"Episode {player.episodes}, {env.state().time[0]:.1f} s{', paused' * self.paused.value}{ending}</p>"
        )
        largest = max(1.0, *map(abs, player.rewards.values()))
        rows = (
            f"<tr><td>{html.escape(name)}</td><td align='right'>{value + 0.0:.3f}</td>"
            "<td width='35%'><div style='height:.6em;"
            f"width:{abs(value) / largest:.0%};background:{'#2a4' if value >= 0 else '#d43'}'></div></td></tr>"
            for name, value in player.rewards.items()
        )
        self.table.content = (
            f"<table id='rewards' style='width:94%;margin:0 3%;font-size:85%'>{''.join(rows)}</table>"
        )

    def _add_command(self, scene: Any, name: str, is_velocity: bool) -> None:
        lows, highs = self.player.ranges[name]
        is_point = len(lows) == 3 and name == "target"
        labels = (
            [each[0] for each in _OF_VELOCITY]
            if is_velocity
            else "xyz"
            if is_point
            else range(1, len(lows) + 1)
        )
        self.sliders[name] = []
        for label, low, high in zip(labels, lows, highs, strict=True):
            unit = float(10 ** np.floor(np.log10(max(high - low, 1e-2) / 5)))  # round ends
            ends = (
                round(np.floor(low / unit) * unit, 9),
                round(max(np.ceil(high / unit) * unit, low + unit), 9),
            )
            step = unit / 10
            self.sliders[name].append(slider := self.gui.add_slider(str(label), *ends, step, ends[0]))
            slider.on_update(
                partial(self._when_user, lambda: self._steer(name, [s.value for s in self.sliders[name]]))
            )
        if is_velocity and not self.keys:
            self.keys = _KEYS
            for index, (label, more, less) in enumerate(_OF_VELOCITY):
                self._on(f"More {label}", more, partial(self._nudge, name, index, 1))
                self._on(f"Less {label}", less, partial(self._nudge, name, index, -1))
            self._on("Stop", "N", partial(self._steer, name, np.zeros(3)), button=True)
        if is_point:
            self.handles[name] = handle = scene.add_transform_controls(
                "/world/target", scale=0.12, disable_rotations=True, disable_sliders=True
            )
            handle.on_update(partial(self._when_user, lambda: self._steer(name, handle.position)))

    def _on(self, label: str, key: str, action: Callable[[], None], button: bool = False) -> None:
        self.gui.add_command(label, hotkey=key).on_trigger(lambda _: self.events.put(action))
        if button:
            self.gui.add_button(label).on_click(lambda _: self.events.put(action))

    def _when_user(self, action: Callable[[], None], event: Any) -> None:
        if event.client is not None:  # the panel's own changes come here too
            self.events.put(action)

    def _toggle_pause(self) -> None:
        self.paused.value = not self.paused.value

    def _nudge(self, name: str, index: int, way: int) -> None:
        values = self.player.command(name) * (name in self.player.env.steered)
        slider = self.sliders[name][index]
        values[index] = np.clip(
            values[index] + way * max(slider.max, -slider.min) / _PRESSES, slider.min, slider.max
        )
        self._steer(name, values)

    def _steer(self, name: str, values: Any) -> None:
        self.player.steer(name, values)
        self._show(name)

    def _show(self, name: str) -> None:
        values = self.player.command(name)
        for slider, value in zip(self.sliders[name], values, strict=True):
            slider.value = round(float(np.clip(value, slider.min, slider.max)), 3)
        if name in self.handles:
            self.handles[name].position = values
