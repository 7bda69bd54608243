"""Turns the mirrors that a task declares into those of its env, and holds them against the physics."""

from collections.abc import Mapping

import numpy as np

from dppo.errors import InputError
from dppo.robots.env import MujocoTaskEnv
from dppo.robots.model.sides import Sides
from dppo.robots.terms.calls import call_for_rows
from dppo.spaces.mirror import Mirror

PAIRS = 32
_TOLERANCE = 0.2  # of the usual change. Real robots are a little lopsided, and a wrong sign gives about 1.


def checked_mirrors(env: MujocoTaskEnv) -> tuple[dict[str, Mirror], Mirror]:
    """The mirrors of each group of observations and of the action. It uses up an env of 2 * PAIRS copies."""
    sides = Sides(env.scene)
    declared = env.task.mirrors(sides)
    of_action = _declared(declared, "actions", env.scene.action_size)
    _step_in_pairs(env, sides, declared)
    sim, by_group = env.state(), {}
    for name, group in env.groups.items():
        parts = []
        for label, term in group.terms.items():
            values = call_for_rows(label, term, sim).astype(float)
            mirror, originals, images = _declared(declared, label, values.shape[1]), *np.split(values, 2)
            # What doesn't follow from the state, such as a clock, can't be tested.
            errors = _errors(mirror(originals), images)
            if not np.array_equal(originals, images) and errors.max() > 2 * _TOLERANCE:
                raise InputError(
                    f"the mirror of {label} is wrong at its entry {errors.argmax()}, in a trial of mirrored robots"
                )
            parts += [mirror] * term.history
        by_group[name] = Mirror.joined(parts)
    return by_group, of_action


def _step_in_pairs(env: MujocoTaskEnv, sides: Sides, declared: Mapping[str, Mirror]) -> None:
    """The second half of the envs starts as the mirror image of the first, and must still be that after a step."""
    scene, simulation = env.scene, env.simulation
    rng, everyone = np.random.default_rng(0), np.arange(2 * PAIRS)
    env.reset(np.ones(2 * PAIRS, bool), everyone % PAIRS)
    for name in simulation.model_fields:  # a random mass would differ between the sides
        simulation.writable(name, everyone, True)[:] = simulation.default(name)
    simulation.update_constants()
    qpos, qvel = (simulation.writable(name, everyone, True) for name in ("qpos", "qvel"))
    qvel[:PAIRS] = rng.normal(0, 0.3, qvel[:PAIRS].shape)
    qpos[PAIRS:], qvel[PAIRS:] = sides.state(qpos[:PAIRS], qvel[:PAIRS])
    for name, values in env.episodes.commands.items():
        values[PAIRS:] = _declared(declared, f"commands.{name}", values.shape[1])(values[:PAIRS])
    for due in env.timers.due.values():
        due[:] = 2
    actions = rng.uniform(-0.5, 0.5, (PAIRS, scene.action_size))
    env.step(np.concatenate([actions, declared["actions"](actions)]))
    errors = _errors(sides.state(qpos[:PAIRS], qvel[:PAIRS])[1], qvel[PAIRS:])
    if errors.max() > _TOLERANCE:
        joint = scene.model.joint(scene.model.dof_jntid[errors.argmax()]).name
        raise InputError(
            f"the physics is not symmetric: after mirrored actions from mirrored states, the velocity of {joint} "
            f"is off by {errors.max():.0%}. Compare the two sides' masses and gains, and check the actions' mirror."
        )


def _errors(expected: np.ndarray, found: np.ndarray) -> np.ndarray:
    """`[B, K]` each -> `[K]`, relative to how much each column varies."""
    spread = found.std(0)
    return abs(expected - found).mean(0) / (spread + 0.1 * spread.mean() + 1e-9)


def _declared(declared: Mapping[str, Mirror], label: str, size: int) -> Mirror:
    if not isinstance(mirror := declared.get(label), Mirror) or len(mirror) != size:
        raise InputError(f"its method mirrors must give {label!r} a Mirror of {size} entries")
    return mirror
