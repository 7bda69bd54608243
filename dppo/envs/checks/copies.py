"""Short trials of how an ordinary env's copies behave: whether they follow their seeds, and disturb each other."""

import random
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Literal

import numpy as np

from dppo.envs.batched import BatchedEnv, close_env, closing_env
from dppo.envs.checks.probe import random_actions
from dppo.envs.encoded import EncodedEnv
from dppo.envs.factory import EnvFactory
from dppo.errors import InputError, MakeEnvError
from dppo.spaces.interface import Interface

Coupling = Literal["remembering", "unrepeatable", "global generator", "shared", "exclusive"]
COUPLINGS: dict[Coupling, str] = {
    "remembering": (
        "carries state from one episode into the next. Checkpoints keep that, and validation and eval play new copies"
    ),
    "unrepeatable": (
        "plays another episode from the same seed and actions, so runs won't repeat. Draw all randomness from "
        "self.np_random, and keep no state in common with other copies, such as a count in a class attribute"
    ),
    "global generator": (
        "draws from a global random generator, so its copies disturb each other and runs won't repeat on another "
        "number of ranks. Draw all randomness from self.np_random"
    ),
    "shared": "has copies that share one simulator: stepping one changes another's episode",
    "exclusive": "can't be opened once more in this process",
}
IGNORES_SEED = (
    "ignores the seed of reset, so each new copy plays the same episodes. Call super().reset(seed=seed), and draw "
    "all randomness from self.np_random"
)
_SHORT_STEPS = 8
_LONG_STEPS = 200
_NOISY_TRIALS, _MOST_TIMES_THE_NOISE = 6, 6
_OTHERS_STEPS = 3  # for each step of the first copy, so that a shared clock soon runs out


def find_coupling(factory: EnvFactory, interface: Interface) -> Coupling | None:
    """For ordinary envs, also within a vector env. It opens two copies at once, and makes a few dozen steps."""
    if factory.is_unknown_code:
        return _coupling(factory, interface)
    is_shared = factory.is_batched and factory.is_made_of_copies and _coupling(factory, interface) == "shared"
    return "shared" if is_shared else None


def why_only_one_batch(factory: EnvFactory, interface: Interface) -> str | None:
    """For a user's batched simulator: why a process can't have two, if it can't."""
    with closing_env(factory.batched(1)):
        try:
            close_env(factory.batched(1))
        except InputError:
            return COUPLINGS["exclusive"]
    return COUPLINGS["shared"] if _coupling(factory, interface) == "shared" else None


def shared_simulator(env: str) -> InputError:
    return InputError(
        f"{env} {COUPLINGS['shared']}, so each would learn from the others' states. Give each copy a simulator of "
        "its own, or a process: use --env-workers auto for an ordinary env, or "
        "set --num-envs to the number of ranks."
    )


def _coupling(factory: EnvFactory, interface: Interface) -> Coupling | None:
    try:
        with closing_env(factory.batched(1)) as one:
            alone = _trace(one, interface, 1, _SHORT_STEPS)
            is_forgetful = _trace(one, interface, 1, _SHORT_STEPS) == alone
            if is_forgetful and not _disturbance(factory, interface, alone, lambda: nullcontext(one)):
                return None
        # Its episodes may depend on earlier ones, so each trial takes a new copy.
        if _repeats(factory, interface, alone):
            found = _disturbance(factory, interface, alone, lambda: closing_env(factory.batched(1)))
            # A reset wipes what a shared simulator was left with, but not a count that all copies keep together.
            if found != "shared" or _repeats(factory, interface, alone):
                return found or "remembering"
        return "shared" if _is_moved_beyond_its_noise(factory, interface) else "unrepeatable"
    except MakeEnvError:
        return "exclusive"


def _repeats(factory: EnvFactory, interface: Interface, alone: int) -> bool:
    with closing_env(factory.batched(1)) as another:
        return _trace(another, interface, 1, _SHORT_STEPS) == alone


def _disturbance(
    factory: EnvFactory,
    interface: Interface,
    alone: int,
    copy: Callable[[], AbstractContextManager[BatchedEnv]],
) -> Coupling | None:
    """`alone` is the trace that a `copy` has while no other plays."""
    with copy() as one, closing_env(factory.batched(1)) as other:
        if _trace(one, interface, 1, _SHORT_STEPS, _stepper(other, interface)) == alone:
            return None
    with copy() as one, closing_env(factory.batched(1)) as other:
        stepper = _sparing_global_generators(_stepper(other, interface))
        spared = _trace(one, interface, 1, _SHORT_STEPS, stepper)
    return "global generator" if spared == alone else "shared"


def _is_moved_beyond_its_noise(factory: EnvFactory, interface: Interface) -> bool:
    """Whether episodes during which another copy plays always lie far from those that are played alone."""
    with (
        suppress(MakeEnvError),
        closing_env(factory.batched(1)) as one,
        closing_env(factory.batched(1)) as other,
    ):
        steppers = [lambda: None, _stepper(other, interface)] * _NOISY_TRIALS
        played = (_episode(one, interface, 1, _SHORT_STEPS, on_step) for on_step in steppers)
        episodes = [np.concatenate([values.ravel() for values in episode]) for episode in played]
        table = np.array([episode[: min(map(len, episodes))] for episode in episodes], np.float64)
        distances = np.linalg.norm(table - table[::2].mean(0), axis=1)
        return bool(distances[1::2].min() > _MOST_TIMES_THE_NOISE * distances[::2].max())
    return False


def ignores_seed(
    factory: EnvFactory, interface: Interface, on_step: Callable[[], None] = lambda: None
) -> bool:
    """Whether new copies play one episode whatever their seeds, although the env has others.

    One copy is open at a time.
    """
    if not factory.is_unknown_code:
        return False
    for steps in (0, _LONG_STEPS):  # most envs show their seed in the first observation
        with closing_env(factory.batched(1)) as env:
            first = _trace(env, interface, 1, steps, on_step)
        with closing_env(factory.batched(1)) as env:
            if _trace(env, interface, 2, steps, on_step) != first:
                return False
            if steps and any(_trace(env, interface, 2, steps, on_step) != first for _ in range(2)):
                return True
    return False


def _trace(
    env: BatchedEnv, interface: Interface, seed: int, steps: int, on_step: Callable[[], None] = lambda: None
) -> int:
    seen = _episode(env, interface, seed, steps, on_step)
    return zlib.crc32(b"".join(values.tobytes() for values in seen))


def _episode(
    simulator: BatchedEnv, interface: Interface, seed: int, steps: int, on_step: Callable[[], None]
) -> list[np.ndarray]:
    """All that the start of an episode shows, under random actions that are always the same."""
    env, rng = EncodedEnv(simulator, interface, (), "the env"), np.random.default_rng(0)
    env.reset(env.everyone, np.array([seed]))
    seen = list(env.obs.values())
    for _ in range(steps):
        on_step()
        outcome = env.step(random_actions(interface, env.obs, rng))
        seen += [*env.obs.values(), outcome.signals, outcome.ended]
        if outcome.ended[0]:
            break
    return seen


def _stepper(simulator: BatchedEnv, interface: Interface) -> Callable[[], None]:
    env, rng = EncodedEnv(simulator, interface, (), "the env"), np.random.default_rng(1)
    ended = True

    def step() -> None:
        nonlocal ended
        for _ in range(_OTHERS_STEPS):
            if ended:
                env.reset(env.everyone, np.array([2]))
            ended = bool(env.step(random_actions(interface, env.obs, rng)).ended[0])

    return step


def _sparing_global_generators(action: Callable[[], None]) -> Callable[[], None]:
    def spared() -> None:
        states = np.random.get_state(), random.getstate()  # noqa: NPY002
        action()
        np.random.set_state(states[0])  # noqa: NPY002
        random.setstate(states[1])

    return spared
