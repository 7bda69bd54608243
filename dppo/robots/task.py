"""MujocoTask: a model and named terms, from which dppo makes batches of envs."""

import contextlib
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from dppo.envs.adapters.single import SingleEnv
from dppo.envs.batched import BatchedEnv
from dppo.envs.definition import WarpSettings
from dppo.errors import InputError, NonFiniteError
from dppo.robots.declaration import Declaration
from dppo.robots.description import describe_robot
from dppo.robots.env import MujocoTaskEnv
from dppo.robots.physics.cpu import CpuSimulation
from dppo.robots.trials.building import build
from dppo.robots.trials.independence import is_independent
from dppo.robots.trials.mirroring import PAIRS, checked_mirrors
from dppo.spaces.mirror import Mirror


class MujocoTask(Declaration):
    """Subclass it, name a `model`, and fill the groups of terms in `setup`. `Declaration` has the settings.

    Each public class attribute is a setting that a keyword argument overrides, and so is each weight and
    parameter of a term: `Task(episode_seconds=5, **{"rewards.torque.weight": -0.1})`.
    """

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        built = build(self, self._spec, self._source)
        self._scene, self._motions = built.env.scene, built.motions
        self._spec, self.whole_home = built.robot.spec, built.robot.home
        self.robot = describe_robot(built.env, built.motions[0].scene, built.robot.held, self._source)

    def film_trial(self) -> tuple[Iterator[np.ndarray], int]:
        from dppo.robots.trials import film

        base = {"base": [("body", self._scene.base)]} if self._scene.base else {}
        return film.film(self.visual_model(), self.whole_home, self._motions, base | self.marked), film.FPS

    def model_text(self) -> str:
        spec = self._spec.copy()
        # The text may be saved anywhere.
        spec.meshdir, spec.texturedir = (
            str(Path(spec.modelfiledir, folder).absolute()) for folder in (spec.meshdir, spec.texturedir)
        )
        for body in spec.bodies:  # a flat plate's inertia would become impossible in the text's six digits
            if body.explicitinertial and (moments := np.sort(body.inertia))[:2].sum() < 1.00005 * moments[2]:
                body.inertia[body.inertia.argmax()] *= 0.9999
        with warnings.catch_warnings(action="ignore"):
            return str(spec.to_xml())

    def make(
        self, num_envs: int, *, threads: int = 1, evaluation: bool = False, run_envs: int = 0
    ) -> MujocoTaskEnv:
        """A batch of envs. In one for `evaluation`, curricula stand still and schedules are at their end."""
        simulation = CpuSimulation(self._scene, num_envs, threads)
        return MujocoTaskEnv(
            self, simulation, self._level(evaluation), 0 if evaluation else run_envs or num_envs
        )

    def make_on_warp(
        self, num_envs: int, settings: WarpSettings, *, evaluation: bool = False, run_envs: int = 0
    ) -> BatchedEnv:
        from dppo.robots.physics.warp.simulation import WarpSimulation
        from dppo.robots.warp_env import WarpTaskEnv

        simulation = WarpSimulation(self._scene, num_envs, settings)
        return WarpTaskEnv(
            self, simulation, self._level(evaluation), 0 if evaluation else run_envs or num_envs
        )

    def make_gymnasium(self, render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
        """One env as eval plays it, with Gymnasium's interface."""
        return SingleEnv(self.make(1, evaluation=True), render_mode)

    @cached_property
    def _checked_mirrors(self) -> tuple[dict[str, Mirror], Mirror]:
        return checked_mirrors(MujocoTaskEnv(self, CpuSimulation(self._scene, 2 * PAIRS, 1), 0.0))

    @property
    def is_symmetric(self) -> bool:
        """Whether --symmetry can be used."""
        try:
            return bool(self._checked_mirrors)
        except InputError:
            return False

    def why_not_independent(self) -> str | None:
        with contextlib.suppress(NonFiniteError):  # training reports it
            if is_independent(
                lambda count: MujocoTaskEnv(self, CpuSimulation(self._scene, count, 1), None, 1)
            ):
                return None
        return "a term's last bits depend on the size of its batch, as those of a matrix product do"

    def _level(self, evaluation: bool) -> float | None:
        return self.evaluation_level if evaluation and self.level is None else self.level
