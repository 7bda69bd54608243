"""Starts a new run from another's weights (`--init-from`)."""

from pathlib import Path

from dppo.algorithms import PolicyGradient
from dppo.errors import InputError
from dppo.nets.actor_critic import ACTOR
from dppo.runs import treefile
from dppo.runs.checkpoints import STATE
from dppo.runs.folder import RunFolder
from dppo.runs.policy import load_policy


def take_weights(algorithm: PolicyGradient, source: str) -> None:
    """Copies the actor, the normalizers, and the critics and scalers of the streams that both runs have."""
    donor, model = load_policy(source), algorithm.model
    theirs = donor.model
    pairs = {
        "observation normalizer": (model.normalizers, theirs.normalizers),
        "actor": (model.towers[ACTOR], theirs.towers[ACTOR]),
        "policy head": (model.policy_head, theirs.policy_head),
        "distribution": (model.distribution, theirs.distribution),
    }
    for name in model.critics.keys() & theirs.critics.keys():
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

    # A critic's outputs mean something only beside the statistics that scaled its rewards.
    candidates = (RunFolder(source).checkpoint(donor.steps), Path(source), Path(source).parent)
    if checkpoint := next((folder for folder in candidates if (folder / STATE).is_file()), None):
        saved = treefile.read(checkpoint / STATE)["algorithm"]["streams"]
        for stream in algorithm.streams:
            if stream.name in saved and bool(stream.popart) == bool(saved[stream.name]["popart"]):
                stream.load_state_dict(
                    stream.state_dict() | {k: saved[stream.name][k] for k in ("scaler", "popart")}
                )
