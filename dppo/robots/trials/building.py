"""Turns a task's spec and terms into the scene that is simulated. Each choice of dppo's is tried on the robot."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace

import mujoco

from dppo.errors import InputError
from dppo.robots.declaration import Declaration
from dppo.robots.env import MujocoTaskEnv
from dppo.robots.model import speed
from dppo.robots.model.compiling import compiled
from dppo.robots.model.names import find_one, listed, names_of
from dppo.robots.model.objects import is_added_object
from dppo.robots.model.pose import free_bodies, home_pose
from dppo.robots.model.scene import Usage
from dppo.robots.model.speed import Settings
from dppo.robots.terms.rigging import Rigging
from dppo.robots.trials import inspection
from dppo.robots.trials.assembling import Robot, questions_of_sensors, rigged
from dppo.robots.trials.faults import Fault, difference, faults_of
from dppo.robots.trials.motions import Motions
from dppo.robots.trials.terms import check_terms_fire, try_terms

_IMPLICIT = {"integrator": mujoco.mjtIntegrator.mjINT_IMPLICITFAST.value}
_EXPLICIT = (mujoco.mjtIntegrator.mjINT_EULER.value, mujoco.mjtIntegrator.mjINT_RK4.value)
_STIFFNESSES = (1.0, 2.0, 4.0)
_SHORTEST_STEP = 2e-4


@dataclass
class Built:
    env: MujocoTaskEnv
    """A few envs, whose scene is the task's."""
    robot: Robot
    motions: list[Motions]
    """Under the robot's own physics, and then under the fast one if the task has that."""


@dataclass
class _Attempt:
    robot: Robot
    settings: Settings
    motions: Motions
    faults: list[Fault]
    changes: list[str]


def build(task: Declaration, spec: mujoco.MjSpec, source: str) -> Built:
    fast = speed.take_back(spec)
    reference = _with_own_physics(task, spec, source)
    robot, prefix = reference.robot, "with the model's own physics, " * bool(fast)
    if (
        not fast
        and (timestep := reference.motions.model.opt.timestep) != reference.settings.options["timestep"]
    ):
        task.notes.append(
            f"timestep {reference.settings.options['timestep']:g} -> {timestep:g} s, to divide the control period"
        )
    task.notes += robot.notes + [prefix + change for change in reference.changes]
    for fault in reference.faults:
        if fault.is_fatal:
            raise InputError(
                f"{source} fails its trial: {fault.text}. {fault.cure} To go on all the same, set trial=false."
            )
        task.warnings.append(f"in its trial, {fault.text}. {fault.cure}")

    scene, usage = reference.motions.whole_scene, reference.motions.scene.usage
    try_terms(task, scene)
    for question in (
        sorted({*usage.contacts, *questions_of_sensors(scene.model, usage)}, key=repr) if task.trial else ()
    ):
        inspection.check_can_touch(scene.model, robot.home, question)
    usage.is_final = True
    motions = fast and _with_fast_physics(task, reference, fast, usage)
    env = try_terms(task, motions.whole_scene if motions else robot.scene(reference.settings, usage))
    if task.trial:
        check_terms_fire(task, env)
    if task.trial and not reference.faults:
        task.notes.append(_passed(reference.motions, bool(motions)))
    reference.settings.apply(robot.spec)
    return Built(env, robot, [reference.motions, motions] if motions else [reference.motions])


def _with_own_physics(task: Declaration, spec: mujoco.MjSpec, source: str) -> _Attempt:
    """The first attempt without a fault, or else the one with the least."""
    model = compiled(spec, source, looks=False)
    bodies = names_of(model, "body")
    free = [body for body in free_bodies(model) if not is_added_object(spec, bodies[body])]
    base = find_one(bodies, task.base, "body") if task.base else next(iter(free), None)
    home = inspection.closed_home(model, home_pose(model, task.home, base), task.notes)
    inspection.part_overlapping_links(spec, model, home, task.notes)
    attempts: list[_Attempt] = []
    for stiffness in _STIFFNESSES:
        robot = rigged(
            task, Rigging(spec.copy(), model, home, stiffness), source, None if base is None else bodies[base]
        )
        if task.trial:
            inspection.check_ranges(model, robot.controls)
        attempt = _made_stable(task, robot)
        if attempts:
            robot.notes.append(
                f"the guessed gains are {stiffness:g} times as stiff, since {attempts[0].faults[0].text}"
            )
        attempts.append(attempt)
        if not any(fault.cause == "gains" for fault in attempt.faults):
            break
    return min(attempts, key=_badness)


def _made_stable(task: Declaration, robot: Robot) -> _Attempt:
    settings, changes = Settings.of(robot.spec), list[str]()
    if robot.damps_explicitly:
        settings = settings.with_options(**_IMPLICIT)
        changes.append("integrator -> implicitfast, which keeps the actuators' damping stable")
    attempts: list[_Attempt] = []
    for tried, changed in _ever_safer(settings):
        motions = Motions(robot.scene(tried, Usage()))
        why = [f"{', '.join(changed)}, since {attempts[0].faults[0].text}"] if attempts else []
        attempts.append(
            _Attempt(
                robot, tried, motions, faults_of(motions, _feet(task)) if task.trial else [], changes + why
            )
        )
        if not any(fault.cause == "steps" for fault in attempts[-1].faults):
            return attempts[-1]
    return min(attempts, key=_badness)


def _ever_safer(settings: Settings) -> Iterator[tuple[Settings, list[str]]]:
    """The settings as they are, and then with more and more changes, which come in words."""
    yield settings, (changes := [])
    if any(settings.options[name] < least for name, least in speed.ITERATIONS.items()):
        settings = settings.with_options(
            **{n: max(settings.options[n], v) for n, v in speed.ITERATIONS.items()}
        )
        yield settings, (changes := [f"solver iterations -> {settings.options['iterations']}"])
    if settings.options["integrator"] in _EXPLICIT:
        settings = settings.with_options(**_IMPLICIT)
        yield settings, (changes := [*changes, "integrator -> implicitfast"])
    for timestep in (settings.options["timestep"] / parts for parts in (2, 4, 8)):
        if timestep >= _SHORTEST_STEP:
            yield settings.with_options(timestep=timestep), [*changes, f"timestep -> {timestep:g} s"]


def _with_fast_physics(
    task: Declaration, reference: _Attempt, fast: Settings, usage: Usage
) -> Motions | None:
    """The fastest that moves the robot as its own physics does, or None."""
    first_cause = None
    for settings, simplifies, change in _ever_closer(fast, reference.settings):
        scene, welded = reference.robot.fast_scene(
            reference.motions.scene, settings, copy.deepcopy(usage), simplifies
        )
        motions = Motions(scene, reference.motions.directions)
        if not (cause := task.trial and _mismatch(motions, reference, _feet(task))):
            task.notes += [f"the fast physics takes {change}, since without that {first_cause}"] * bool(
                first_cause
            )
            task.notes += [f"the fast physics makes rigid: {listed(welded)}"] * bool(welded)
            task.notes += _on_kept_contacts(usage)
            if usage.reads_by_place and reference.robot.held:
                task.notes.append(
                    "a term reads whole fields, so the held joints are simulated, which is slower"
                )
            return motions
        first_cause = first_cause or cause
    task.warnings.append(
        f"the model's own physics is used after all, which is slow: with the fast one, {first_cause}"
    )
    return None


def _ever_closer(fast: Settings, reference: Settings) -> Iterator[tuple[Settings, bool, str]]:
    """Settings, whether held joints become rigid, and the change in words."""
    yield fast, True, ""
    timestep = fast.options["timestep"]
    while (timestep := timestep / 2) > 0.99 * reference.options["timestep"]:
        yield fast.with_options(timestep=timestep), True, f"steps of {timestep:g} s"
    yield replace(fast, options=reference.options), True, "the model's own timestep and solver"
    yield replace(fast, options=reference.options), False, "the model's own timestep, solver and joints"


def _feet(task: Declaration) -> int:
    return len(task.marked.get("feet", ()))


def _mismatch(fast: Motions, reference: _Attempt, feet: int) -> str | None:
    known = {(fault.cause, fault.is_fatal) for fault in reference.faults}
    new = [fault.text for fault in faults_of(fast, feet) if (fault.cause, fault.is_fatal) not in known]
    return new[0] if new else None if reference.faults else difference(fast, reference.motions)


def _badness(attempt: _Attempt) -> tuple[bool, int]:
    return any(fault.is_fatal for fault in attempt.faults), len(attempt.faults)


def _on_kept_contacts(usage: Usage) -> list[str]:
    names = sorted(
        {name for question in usage.contacts if not question.of_feet for _, name in question.parts}
    )
    return [f"the fast physics keeps the contacts that terms ask about, of {listed(names)}"] * bool(names)


def _passed(reference: Motions, is_fast: bool) -> str:
    holds = (
        "stands"
        if reference.standing_height
        else "stays stable"
        if reference.scene.base
        else "holds its home pose"
    )
    follows = f"each of its {len(reference.controls)} actuators moves it"
    return (
        f"trial passed: the robot {holds}, {follows}" + ", and the fast physics agrees with its own" * is_fast
    )
