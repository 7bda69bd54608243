"""What tells one stream from another."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StreamSettings:
    name: str
    gamma: float
    lam: float
    scale: float
    scaler: str
    """none, batch, reward or return."""
    has_critic: bool
    popart_rate: float | None
    normalization: str
    weight: float = 1.0
    column: int = 0
    """Of `Rollout.signals`, for a signal that comes from the env."""
    clip: float | None = None
    """Bound on the raw signal in learning."""
    offset: float = 0.0
    """Taken from each raw signal in learning."""
    episodic: bool = True
    """If not, returns run on through the ends of episodes."""
    sparse: bool = False
    """The signal may be zero for long. Its critic then starts at zero, so that its advantages are zero too."""
    forgetting: float = 0.0
    """Each iteration's share in the scaler's statistics; at 0 all samples count alike."""
