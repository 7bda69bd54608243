"""Turns a batch of actions into the targets of the actuators."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from dppo.robots.model.scene import Scene
from dppo.robots.terms import Term
from dppo.robots.terms.actions import Action
from dppo.robots.terms.calls import call, call_for_rows, require_finite
from dppo.robots.terms.state import Array, SimState

_SMOOTHED = "smoothed targets"


class Acting:
    def __init__(self, actions: Mapping[str, Action], scene: Scene, dt: float) -> None:
        """`actions` are by label."""
        controls = scene.controls
        indices = [control.index for control in controls]
        self.indices = None if indices == list(range(scene.action_size)) else np.array(indices)
        self.offset, self.scale = np.array([(control.offset, control.scale) for control in controls]).T.copy()
        self.relative = [place for place, control in enumerate(controls) if control.relative]
        self.relative_joints = [controls[place].name for place in self.relative]
        self.lag = np.array([control.smoothing and math.exp(-dt / control.smoothing) for control in controls])
        """The share of the last target that stays in the next."""
        self.custom_actions: dict[str, tuple[Term, list[int]]] = {}
        for label in (label for label, action in actions.items() if action.has_own_targets):
            places = [place for place, control in enumerate(controls) if control.label == label]
            first = indices[places[0]]
            inputs = slice(first, first + (actions[label].size or len(places)))
            names = [controls[place].name for place in places]
            self.custom_actions[label] = Term(partial(_own_targets, actions[label], inputs, names)), places
        self.is_affine = not (self.relative or self.custom_actions or self.lag.any())

    def derived_fields_read(self, sim: SimState) -> list[str]:
        """Those that the step before leaves for the actions, such as `xpos`. `sim` must be unused."""
        for label, (term, _) in self.custom_actions.items():
            call(label, term, sim)
        return sim.derived_fields_read()

    def targets(self, action: Array, state: Callable[[], SimState]) -> Array:
        """`[B, A]` -> `[B, controls]`"""
        targets = (action if self.indices is None else action[:, self.indices]) * self.scale + self.offset
        if self.is_affine:
            return targets
        sim = state()
        if self.relative:
            joints = self.relative_joints
            targets[:, self.relative] += sim.joint_position(joints) - sim.joint_home(joints)
        for label, (term, places) in self.custom_actions.items():
            targets[:, places] = values = call_for_rows(label, term, sim, len(places))
            if isinstance(values, np.ndarray):
                require_finite(values.T, [label] * len(places), sim)
        if self.lag.any():  # an episode begins from the targets of a zero action
            change = targets - self.offset
            change += self.lag * (sim.recall(_SMOOTHED, len(self.lag)) - change)
            sim.remember(_SMOOTHED, change)
            targets = change + self.offset
        sim.store_remembered()
        return targets


def _own_targets(action: Action, inputs: slice, joints: list[str], sim: SimState) -> Array:
    return action.targets(sim, sim.action[:, inputs], joints)
