"""Judges a robot's motions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dppo.robots.model.controls import Control
from dppo.robots.model.couplings import Couplings
from dppo.robots.model.names import listed
from dppo.robots.trials.motions import Motion, Motions

_SHAKE = 0.3  # rad/s between two turning points of a joint's velocity
_MOST_TIPPING = 0.5  # rad
_MOST_TURNS = 7  # in the last 0.2 s of a steady target


@dataclass(frozen=True)
class Fault:
    cause: Literal["steps", "gains", "robot"]
    """What may mend it: a more careful simulation, stiffer guesses, or only the user."""
    text: str
    cure: str
    is_fatal: bool = False


def faults_of(motions: Motions, feet: int) -> list[Fault]:
    """The robot's strength can't be judged in a simulation that is unstable."""
    if instabilities := list(_instabilities(motions)):
        return instabilities
    return [*(list(_weaknesses(motions)) or _tipping(motions, feet)), *_stuck_joints(motions)]


def difference(fast: Motions, own: Motions) -> str | None:
    """The first way in which the fast physics moves the robot otherwise than its own does."""
    one, other = fast.free_progress, own.free_progress
    gaps = abs(one - other) / np.maximum(np.maximum(one, other), 1e-3)
    if (gaps := gaps * own.is_servo).max() > 0.25:
        return f"{own.controls[gaps.argmax()].name} moves {gaps.max():.0%} more or less"
    if own.standing_height and abs(sag := _sag(fast) - _sag(own)) > 0.05 * own.standing_height:
        return f"the robot stands {abs(sag) * 100:.1f} cm {'lower' if sag > 0 else 'higher'}"
    return None


def _instabilities(motions: Motions) -> Iterator[Fault]:
    scene, held = motions.scene, motions.on_ground
    cure = (
        "Look for a link with next to no inertia or a very stiff servo, or raise the joints' armature or kd."
    )
    if held.diverged or motions.driven.diverged or motions.swung.diverged:
        yield Fault("steps", "the simulation diverges", cure, is_fatal=True)
        return
    if scene.base:
        heights = held.qpos[:, 0, scene.base_columns[0] + 2]
        rise, speed = heights.max() - heights[0], held.qvel[:, 0, scene.base_columns[1] + 2].max()
        is_sudden = speed**2 > 0.5 * 9.81 * rise  # a robot that tips over its feet rises too, but slowly
        if is_sudden and rise > 0.15 * (motions.standing_height or abs(heights[0]) + 0.1):
            yield Fault("steps", f"with no action the robot is thrown {rise:.2f} m into the air", cure)
    if names := _chattering(motions, motions.driven) or _chattering(motions, motions.swung):
        yield Fault("steps", f"{listed(names)} chatter or ring under a steady target", cure)


def _chattering(motions: Motions, motion: Motion) -> list[str]:
    model, names = motions.model, []
    joints = [
        name
        for c, is_servo in zip(motions.controls, motions.is_servo, strict=True)
        if is_servo
        for name in c.moved_joints
    ]
    for name in dict.fromkeys(joints):
        speeds = motion.qvel[len(motion.qvel) // 2 :, :, model.joint(name).dofadr[0]]
        rises = np.diff(speeds, axis=0) > 0
        turns = np.concatenate([np.zeros((1, speeds.shape[1]), bool), rises[1:] != rises[:-1]])
        swings = (
            abs(np.diff(speeds[:-1, env][turns[:, env]]))
            for env in np.flatnonzero(turns.sum(0) > _MOST_TURNS)
        )
        names += [name] * any(np.count_nonzero(each > _SHAKE) > _MOST_TURNS for each in swings)
    return names


def _sag(motions: Motions) -> float:
    heights = motions.on_ground.qpos[:, 0, motions.scene.base_columns[0] + 2]
    return float(heights[0] - heights[-len(heights) // 4 :].mean())


def _weaknesses(motions: Motions) -> Iterator[Fault]:
    scene, held = motions.scene, motions.on_ground
    drift = abs(held.lengths[-1, 0] - motions.home_lengths) * motions.is_servo
    if height := motions.standing_height:
        if (sag := _sag(motions)) < 0.25 * height:
            return
        what, gives = (
            f"the robot can't stand: its base sinks by {sag / height:.0%}",
            drift >= 0.5 * drift.max(),
        )
    elif not scene.base and drift.max() > 0.25:
        what, gives = f"the robot can't hold its home pose: it gives way by {drift.max():.2g}", drift > 0.25
    else:
        return
    controls = [control for control, is_among in zip(motions.controls, gives, strict=True) if is_among]
    gap, tied = Couplings(motions.model).widest_gap(held.qpos[-1, 0])
    if gap > 0.005:
        names = listed([motions.model.joint(joint).name for joint in tied])
        text = f"{what}, and the equality that ties {names} gives by {gap:.2g}"
        yield Fault(
            "robot", text, 'Make it stiffer in the file, as with solimp="0.99 0.999 0.001".', is_fatal=True
        )
    elif spent := [control for control in controls if _is_spent(motions, control)]:
        text = (
            f"{what}, with {listed([c.name for c in spent])} at the torque limit of {spent[0].max_torque:.3g}"
        )
        cure = f"Set {spent[0].label}.max_torque, or check the file's masses and limits."
        yield Fault("robot", text, cure, is_fatal=not spent[0].is_set_by_user)
    else:
        first, gain = controls[0], "kp" if controls[0].kind == "position" else "kd"
        cause: Literal["gains", "robot"] = "gains" if first.has_guessed_kp and gain == "kp" else "robot"
        text = f"{what}, most of all at {listed([control.name for control in controls])}"
        is_fatal = bool(height) and not first.is_set_by_user
        yield Fault(cause, text, f"Raise {first.label}.{gain}, or give another pose with home=.", is_fatal)


def _tipping(motions: Motions, feet: int) -> Iterator[Fault]:
    """On two feet, or without position servos, it takes a policy to stay up."""
    if feet < 3 or not motions.scene.base or any(control.kind != "position" for control in motions.controls):
        return
    first = motions.scene.base_columns[0] + 3
    start, end = motions.on_ground.qpos[[0, -1], 0, first : first + 4]
    if (angle := 2 * np.arccos(min(abs(start @ end), 1.0))) > _MOST_TIPPING:
        control = motions.controls[0]
        yield Fault(
            "gains" if control.has_guessed_kp else "robot",
            f"the robot can't stand: it tips over by {angle:.1f} rad in its home pose",
            "Give a pose with the feet around its centre of mass, with home=.",
            is_fatal=not control.is_set_by_user,
        )


def _is_spent(motions: Motions, control: Control) -> bool:
    if not (control.joint and control.max_torque):
        return False
    torques = motions.on_ground.torque[:, 0, motions.model.joint(control.joint).dofadr[0]]
    return bool(np.mean(abs(torques) > 0.99 * control.max_torque) > 0.2)


def _stuck_joints(motions: Motions) -> Iterator[Fault]:
    progress = motions.progress
    if stuck := np.flatnonzero(np.where(motions.is_servo, progress < 0.3, progress < 1e-6)).tolist():
        worst = min(stuck, key=lambda index: progress[index])
        control, names = motions.controls[worst], listed([motions.controls[index].name for index in stuck])
        share = f": {control.name} goes {max(progress[worst], 0):.0%} of the way" * bool(
            motions.is_servo[worst]
        )
        cure = (
            "Check its friction, damping and torque limit, and what it touches in the home pose. "
            f"{control.label}.joints chooses the joints that are driven."
        )
        model = motions.model
        if welds := sorted(set(np.flatnonzero(model.eq_active0).tolist()) - Couplings(model).ties.keys()):
            name = model.equality(welds[0]).name or f"number {welds[0] + 1}"
            cure = f'The equality {name} ties it to something else, such as a mocap body: give that active="false".'
        is_fatal = motions.is_servo[worst] and progress[worst] < 0.2 and not control.is_set_by_user
        yield Fault(
            "gains" if control.has_guessed_kp else "robot",
            f"the action hardly moves {names}{share}",
            cure,
            is_fatal,
        )
