"""Physics settings that trade a little accuracy for a lot of speed, and the way back to the model's own."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace

import mujoco

from dppo.errors import InputError
from dppo.robots.model.compiling import compiled
from dppo.robots.model.ground import ground_geoms
from dppo.robots.model.names import find, names_of
from dppo.robots.model.objects import object_geoms

_FAST_OPTIONS = {
    "integrator": mujoco.mjtIntegrator.mjINT_IMPLICITFAST,
    "cone": mujoco.mjtCone.mjCONE_PYRAMIDAL,
    "solver": mujoco.mjtSolver.mjSOL_NEWTON,
    "impratio": 1.0,
    "noslip_iterations": 0,
    "tolerance": 1e-4,
}
ITERATIONS = {"iterations": 50, "ls_iterations": 50}
"""Enough to converge. Files for MJX allow one or two, which suits only their own timestep and integrator."""
_OPTIONS = ("timestep", "disableflags", *_FAST_OPTIONS, *ITERATIONS)
_RECORD = "dppo#fast physics"
_HIGHEST_BIT = 30

Contact = tuple[int, int, int]
"""A geom's contype, conaffinity and condim."""


@dataclass(frozen=True)
class Settings:
    """All that the fast physics changes in a spec."""

    options: dict[str, float]
    contacts: dict[str, Contact]

    @staticmethod
    def of(spec: mujoco.MjSpec) -> "Settings":
        options = {name: getattr(spec.option, name) for name in _OPTIONS}
        return Settings(
            {name: value if isinstance(value, float) else int(value) for name, value in options.items()},
            {geom.name: (geom.contype, geom.conaffinity, geom.condim) for geom in spec.geoms},
        )

    def apply(self, spec: mujoco.MjSpec) -> None:
        for name, value in self.options.items():
            setattr(spec.option, name, value)
        for geom in (geom for geom in spec.geoms if geom.name in self.contacts):
            geom.contype, geom.conaffinity, geom.condim = self.contacts[geom.name]

    def with_options(self, **options: float) -> "Settings":
        return replace(self, options=self.options | options)


def choose_fast_physics(spec: mujoco.MjSpec, solid: Sequence[str], timestep: float = 0.005) -> str:
    """Lets only the geoms `solid` collide, and only with the ground and objects, and picks a quick solver.

    Returns a line that tells what changed. A task's trial takes back what the robot or a term can't do with.
    """
    changes, model = [], compiled(spec)
    before = _recorded(spec)[0] if spec.text(_RECORD) else Settings.of(spec)
    enough = {name: max(getattr(spec.option, name), least) for name, least in ITERATIONS.items()}
    for name, value in {"timestep": timestep, **_FAST_OPTIONS, **enough}.items():
        present = type(value)(getattr(spec.option, name))
        if present != value:
            changes.append(f"{name} {_shown(present)} -> {_shown(value)}")
            setattr(spec.option, name, value)
    # One robot is one island, and so few geoms are quicker to test than to search.
    bits = mujoco.mjtDisableBit
    spec.option.disableflags |= bits.mjDSBL_ISLAND.value | bits.mjDSBL_MIDPHASE.value

    names = names_of(model, "geom")
    objects = {names[index] for index in object_geoms(model)}
    kept = {names[index] for index in find(names, solid, "geom")} if solid else set()
    ground = {names[index] for index in ground_geoms(model)}
    moving = sum(
        bool(geom.contype or geom.conaffinity) for geom in spec.geoms if geom.name not in ground | objects
    )
    for geom in spec.geoms:
        geom.contype, geom.conaffinity = int(geom.name in ground | objects), int(geom.name in kept | objects)
    if wide := [geom for geom in spec.geoms if geom.name in kept | ground and geom.condim > 3]:
        changes.append(f"condim {max(geom.condim for geom in wide)} -> 3")
        for geom in wide:
            geom.condim = 3
    partners = "the ground" + " and objects" * bool(objects)
    changes.append(f"{len(kept)} of {max(moving, len(kept))} moving geoms collide, and only with {partners}")
    record = spec.text(_RECORD) or spec.add_text(name=_RECORD)
    record.data = json.dumps([asdict(before), asdict(Settings.of(spec))])
    return "physics changed for speed: " + "; ".join(changes)


def take_back(spec: mujoco.MjSpec) -> Settings | None:
    """Gives a spec its own physics again, and returns the fast one. A change that was made since counts for both."""
    if not spec.text(_RECORD):
        return None
    (own, chosen), now = _recorded(spec), Settings.of(spec)
    spec.delete(spec.text(_RECORD))
    options = {
        name: value for name, value in own.options.items() if now.options[name] == chosen.options[name]
    }
    contacts = {
        name: value for name, value in own.contacts.items() if now.contacts.get(name) == chosen.contacts[name]
    }
    Settings(options, contacts).apply(spec)
    return now


def keep_contacts(spec: mujoco.MjSpec, own: Settings, asked: Iterable[tuple[set[str], set[str]]]) -> None:
    """Lets each pair of sets of geoms collide as under the model's `own` physics, and drops other listed pairs."""
    geoms, asked = {geom.name: geom for geom in spec.geoms}, list(asked)
    for pair in list(spec.pairs):
        one, other = geoms[pair.geomname1], geoms[pair.geomname2]
        is_asked = any(
            {one.name, other.name} & parts and {one.name, other.name} <= parts | others
            for parts, others in asked
        )
        if not (is_asked or one.contype & other.conaffinity or other.contype & one.conaffinity):
            spec.delete(pair)
    alike: dict[frozenset[str], set[str]] = defaultdict(set)
    for parts, others in asked:
        for name in parts:
            kind, affinity, _ = own.contacts[name]
            partners = (o for o in others if kind & own.contacts[o][1] or affinity & own.contacts[o][0])
            alike[frozenset(partners)].add(name)
    if len(alike) >= _HIGHEST_BIT:
        raise InputError("the terms ask about more kinds of contact than MuJoCo has bits for")
    for place, (partnered, parts) in enumerate(sorted(alike.items(), key=lambda item: sorted(item[1]))):
        for name in parts:
            geoms[name].contype |= 1 << _HIGHEST_BIT - place
        for name in partnered:
            geoms[name].conaffinity |= 1 << _HIGHEST_BIT - place


def _recorded(spec: mujoco.MjSpec) -> list[Settings]:
    """The settings before and after the choice."""
    return [
        Settings(each["options"], {name: tuple(contact) for name, contact in each["contacts"].items()})
        for each in json.loads(spec.text(_RECORD).data)
    ]


def _shown(value: object) -> str:
    return value.name.partition("_")[2].lower() if hasattr(value, "name") else f"{value:g}"
