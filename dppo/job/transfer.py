"""Starts a new run from another's weights (`--init-from`)."""

from pathlib import Path
from typing import Any

from dppo.algorithms import PolicyGradient
from dppo.errors import InputError
from dppo.nets.actor_critic import ACTOR
from dppo.runs import treefile
from dppo.runs.checkpoints import STATE
from dppo.runs.folder import RunFolder
from dppo.runs.policy import load_policy
from dppo.streams import Stream, streams_for


def take_weights(algorithm: PolicyGradient, source: str) -> None:
    """Copies the actor, the normalizers, and the critics and scalers of the streams that both runs scale alike."""
    donor, model = load_policy(source), algorithm.model
    theirs, donor_streams = donor.model, {s.name: s for s in streams_for(donor.config, algorithm.reducer)}
    pairs = {
        "observation normalizer": (model.normalizers, theirs.normalizers),
        "actor": (model.towers[ACTOR], theirs.towers[ACTOR]),
        "policy head": (model.policy_head, theirs.policy_head),
        "distribution": (model.distribution, theirs.distribution),
    }
    saved = _saved_streams(source, donor.steps)
    # A critic's outputs mean something only beside the same scaler and its statistics, on the same kind of trunk.
    alike = [
        stream
        for stream in algorithm.streams
        if stream.name in saved
        and _scaling(stream) == _scaling(donor_streams[stream.name])
        and algorithm.config.shared_network == donor.config.shared_network
    ]
    for stream in alike:
        stream.load_state_dict(
            stream.state_dict() | {key: saved[stream.name][key] for key in ("scaler", "popart")}
        )
    for name in model.critics.keys() & theirs.critics.keys() & {stream.name for stream in alike}:
        ours, other = model.critics[name], theirs.critics[name]
        pairs[f"critic of {name}"] = model.towers[ours.tower_name], theirs.towers[other.tower_name]
        pairs[f"value head of {name}"] = ours, other
    for part, (target, origin) in pairs.items():
        wanted, found = ({k: tuple(v.shape) for k, v in m.state_dict().items()} for m in (target, origin))
        if wanted != found:
            key = next(key for key in wanted | found if wanted.get(key) != found.get(key))
            raise InputError(
                f"--init-from {source}: its {part} doesn't fit this run's ({key} is {found.get(key, 'absent')} there "
                f"and {wanted.get(key, 'absent')} here). Use the same spaces and network options."
            )
        target.load_state_dict(origin.state_dict())


def _saved_streams(source: str, steps: int) -> dict[str, Any]:
    """A policy file on its own has none."""
    candidates = (RunFolder(source).checkpoint(steps), Path(source), Path(source).parent)
    checkpoint = next((folder for folder in candidates if (folder / STATE).is_file()), None)
    return dict(treefile.read(checkpoint / STATE)["algorithm"]["streams"]) if checkpoint else {}


def _scaling(stream: Stream) -> tuple[object, ...]:
    return stream.settings.scaler, stream.settings.scale, stream.popart is None
