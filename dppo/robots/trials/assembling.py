"""Puts a task's actions into its model, and compiles scenes from that with only what the terms use."""

import math
from dataclasses import dataclass, replace

import mujoco
import numpy as np

from dppo.errors import InputError
from dppo.robots.declaration import Declaration, naming
from dppo.robots.model import rigid, speed
from dppo.robots.model.compiling import compiled
from dppo.robots.model.controls import Control, add_delay
from dppo.robots.model.couplings import joints_of_actuator, joints_of_equality, joints_of_tendon
from dppo.robots.model.names import names_of
from dppo.robots.model.scene import ContactQuestion, Part, Scene, Usage
from dppo.robots.model.speed import Settings
from dppo.robots.terms.actions import Hold
from dppo.robots.terms.rigging import Rigging
from dppo.robots.trials.inspection import geoms_of

_MOST_SUBSTEPS = 1000
_SENSED = {
    mujoco.mjtObj.mjOBJ_BODY: "body",
    mujoco.mjtObj.mjOBJ_XBODY: "body",
    mujoco.mjtObj.mjOBJ_GEOM: "geom",
}
_UNUSED_BIT = 1 << 1


@dataclass
class Robot:
    """A model under its own physics, with a task's actuators."""

    spec: mujoco.MjSpec
    source: str
    home: np.ndarray
    base: str | None
    controls: list[Control]
    held: list[Control]
    notes: list[str]
    damps_explicitly: bool
    control_period: float

    def scene(self, settings: Settings, usage: Usage) -> Scene:
        return self._scene(self._lean(settings, usage), usage)

    def fast_scene(
        self, own: Scene, settings: Settings, usage: Usage, simplifies: bool
    ) -> tuple[Scene, list[str]]:
        """Also returns the joints that it has made rigid."""
        spec, model = self._lean(settings, usage), own.model
        standing = {geom.parent.name for geom in spec.geoms if geom.conaffinity}
        on_soles = {geom.name for geom in spec.geoms if geom.parent.name in standing}
        asked = [
            (
                geoms_of(model, each.parts) - (on_soles if each.of_feet else set()),
                geoms_of(model, [each.other]),
            )
            for each in (*usage.contacts, *questions_of_sensors(model, usage))
        ]
        speed.keep_contacts(spec, Settings.of(self.spec), asked)
        named = usage.named["geom"]
        for geom in (
            geom for geom in spec.geoms if geom.name in named and not (geom.contype or geom.conaffinity)
        ):
            geom.contype = _UNUSED_BIT  # keeps it in the model
        if not simplifies or usage.reads_by_place:
            return self._scene(spec, usage), []
        driven = [name for control in self.controls for name in control.moved_joints]
        in_use = {*driven, *usage.named["joint"], *_joints_behind(model, usage)}
        if welded := rigid.weldable(
            model, [name for each in self.held for name in each.moved_joints], in_use
        ):
            rigid.weld(spec, model, self.home, welded)
        rigid.fuse(spec, usage.named["body"] | ({self.base} if self.base else set()))
        return self._scene(spec, usage, model), welded

    def _lean(self, settings: Settings, usage: Usage) -> mujoco.MjSpec:
        spec = self.spec.copy()
        settings.apply(spec)
        spec.option.timestep = fitted_timestep(self.control_period, spec.option.timestep)
        for control in self.controls:
            add_delay(spec.actuator(control.actuator), control.delay, spec.option.timestep)
        # Sleep keeps state that a checkpoint can't hold.
        spec.option.enableflags &= ~mujoco.mjtEnableBit.mjENBL_SLEEP.value
        if usage.is_final:
            for sensor in [sensor for sensor in spec.sensors if sensor.name not in usage.sensors]:
                spec.delete(sensor)
            for name, arguments in usage.added_sensors.items():
                spec.add_sensor(name=name, **arguments)
        return spec

    def _scene(self, spec: mujoco.MjSpec, usage: Usage, whole: mujoco.MjModel | None = None) -> Scene:
        """`whole` is the model that `home` is a pose of, if `spec` may have fewer joints."""
        model = compiled(spec, self.source, looks=False)
        home = self.home if whole is None else rigid.carried_over(self.home, whole, model, model.qpos0)
        visual = {geom.name for geom in spec.geoms} - set(names_of(model, "geom"))
        return Scene(model, home, self.controls, self.base, usage, sorted(visual))


def rigged(task: Declaration, rigging: Rigging, source: str, base: str | None) -> Robot:
    controls: list[Control] = []
    held: list[Control] = []
    for label, action in sorted(task.labelled("actions").items(), key=lambda item: isinstance(item[1], Hold)):
        with naming(label):
            added = action.install(rigging)
            if twice := {control.actuator for control in controls} & {control.actuator for control in added}:
                raise InputError(f"another action drives {min(twice)} already")
        if isinstance(action, Hold):
            held += added
        elif added:
            first = controls[-1].action_end if controls else 0
            end = first + (action.size or added[-1].index + 1)
            controls += [
                replace(c, label=label, index=min(first + c.index, end - 1), action_end=end) for c in added
            ]
    if not controls:
        raise InputError(f"no action of {type(task).__name__} drives anything")
    rigging.release_followers()
    for key in rigging.spec.keys:  # their sizes may no longer fit
        key.ctrl, key.act = [], []
    period = task.control_period
    return Robot(
        rigging.spec,
        source,
        rigging.home,
        base,
        controls,
        held,
        rigging.notes,
        rigging.damps_explicitly,
        period,
    )


def fitted_timestep(control_period: float, timestep: float) -> float:
    """The longest that divides the control period, and is no longer than `timestep`."""
    substeps = math.ceil(control_period / timestep - 1e-9)
    if substeps > _MOST_SUBSTEPS:
        raise InputError(
            f"a control period of {control_period:g} s takes {substeps:,} steps of {timestep:g} s, "
            f"and the most is {_MOST_SUBSTEPS:,}. Is it in seconds?"
        )
    return timestep if math.isclose(control_period / substeps, timestep) else control_period / substeps


def questions_of_sensors(model: mujoco.MjModel, usage: Usage) -> list[ContactQuestion]:
    """The model's own sensors that feel contacts ask about them as a term does."""
    kinds, questions = mujoco.mjtSensor, []
    for sensor in map(model.sensor, sorted(usage.sensors - usage.added_sensors.keys())):
        kind, target = mujoco.mjtObj(sensor.objtype[0]), int(sensor.objid[0])
        if sensor.type[0] not in (kinds.mjSENS_TOUCH.value, kinds.mjSENS_CONTACT.value):
            continue
        parts: list[Part] = [("body", name) for name in names_of(model, "body")]
        if sensor.type[0] == kinds.mjSENS_TOUCH.value:
            parts = [("body", model.body(model.site_bodyid[target]).name)]
        elif kind in _SENSED and kind != mujoco.mjtObj.mjOBJ_XBODY:
            parts = [(_SENSED[kind], getattr(model, _SENSED[kind])(target).name)]
        questions.append(ContactQuestion(f"that reads the sensor {sensor.name}", tuple(parts)))
    return questions


def _joints_behind(model: mujoco.MjModel, usage: Usage) -> set[str]:
    """Those of the actuators, tendons and equalities that terms name, and of the sensors that they read."""
    of_kind = {"actuator": joints_of_actuator, "tendon": joints_of_tendon, "equality": joints_of_equality}
    parts = [(kind, getattr(model, kind)(name).id) for kind in of_kind for name in usage.named[kind]]
    for sensor in map(model.sensor, usage.sensors - usage.added_sensors.keys()):
        parts.append((mujoco.mju_type2Str(sensor.objtype[0]), int(sensor.objid[0])))
    joints = [index for kind, index in parts if kind == "joint"]
    joints += [joint for kind, index in parts if kind in of_kind for joint in of_kind[kind](model, index)]
    return {model.joint(joint).name for joint in joints}
