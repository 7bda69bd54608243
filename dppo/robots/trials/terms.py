"""Calls a task's terms, so that their faults show before training and the scene learns what they use."""

import contextlib

import numpy as np

from dppo.envs.mujoco.quiet import without_warnings
from dppo.errors import InputError, NonFiniteError
from dppo.robots.declaration import Declaration
from dppo.robots.env import MujocoTaskEnv
from dppo.robots.model.names import listed
from dppo.robots.model.scene import Scene
from dppo.robots.physics.cpu import CpuSimulation
from dppo.robots.terms.calls import call, call_for_numbers

_ENVS = 11  # unlike the usual sizes of joints and feet, so that a term that mixes up its axes shows
_WILD_STEPS = 30


def try_terms(task: Declaration, scene: Scene) -> MujocoTaskEnv:
    env, everyone = MujocoTaskEnv(task, CpuSimulation(scene, _ENVS, 1), None, _ENVS), np.arange(_ENVS)
    with np.errstate(all="ignore"):
        env.reset(np.ones(_ENVS, bool), everyone)
        step = env.step(np.zeros((_ENVS, scene.action_size)))
        for label, term in env.timers.terms.items():
            call(label, term, env.state(everyone))
        sim = env.state()
        sim.terminated = step.terminated
        call_for_numbers(env.curricula, sim)
        for label, values in zip(env.terminations, call_for_numbers(env.terminations, sim), strict=True):
            if scene.usage.is_final and not np.isin(values, (0, 1)).all():
                raise InputError(f"the term {label} must give true or false, and gave {values[0]:g}")
        sim = env.state(everyone[:1])
        sim.begin_term("markers", is_users=not type(task).markers.__module__.startswith("dppo."))
        task.markers(sim)
    if scene.usage.is_final and task.trial and step.terminated.all():
        causes = [name for name in (*task.terminations, "diverged") if step.info[name].any()]
        raise InputError(
            f"every episode ends on its first step, by {', '.join(causes)}. Check that term, or give another "
            "pose with home=. To go on all the same, set trial=false."
        )
    return env


def check_terms_fire(task: Declaration, env: MujocoTaskEnv) -> None:
    """Topples the robot and flails it, and notes the terms that stay at zero. A rare one may, so none is refused."""
    rng, everyone, scene = np.random.default_rng(0), np.arange(_ENVS), env.scene
    endings = {name: f"terminations.{name}" for name, term in task.terminations.items() if not term.truncates}
    silent = {f"reward/{name}": f"rewards.{name}" for name, term in task.rewards.items() if term.weight}
    silent |= {name: f"costs.{name}" for name, term in task.costs.items() if term.weight} | endings
    if type(task).__module__.startswith("dppo."):  # the built-in tasks' rare terms are known to fire
        return
    env.has_diverged = True  # what goes wrong here is for training to report
    with np.errstate(all="ignore"), without_warnings(), contextlib.suppress(InputError, NonFiniteError):
        env.reset(np.ones(_ENVS, bool), everyone)
        if scene.base:
            first = scene.base_columns[1]
            env.simulation.writable("qvel", everyone, False)[:, first + 3 : first + 6] = rng.normal(
                0, 12, (_ENVS, 3)
            )
        for step in range(_WILD_STEPS):
            if step % 10 == 0:
                actions = rng.choice([-1.0, 1.0], (_ENVS, scene.action_size))
            info = env.step(actions).info
            if not (silent := {key: label for key, label in silent.items() if not info[key].any()}):
                return
        task.notes.append(
            f"these terms stayed at zero while the robot was flailed: {listed(list(silent.values()))}"
        )
