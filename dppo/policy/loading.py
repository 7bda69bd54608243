"""dppo.load_policy"""

import warnings
from pathlib import Path

from dppo.policy.files import read_policy_state
from dppo.policy.multi_agent import MultiAgentPolicy
from dppo.policy.policy import Policy


def load_policy(
    run: str | Path,
    checkpoint: str | int | None = None,
    body: str | None = None,
    *,
    encoder: str | type | None = None,
    trust_code: bool = False,
) -> Policy:
    """The policy of a run folder, a checkpoint folder, a policy file or an export.

    For a run folder, `checkpoint` is "latest", "best" or a kept checkpoint's step count. The default is the latest,
    or under cost limits the best that is known to keep them. `body` picks one
    of a multi-task run's policies, or that of a group of agents.
    A custom encoder is imported only for a run folder and its checkpoints;
    for other files, pass your own copy as `encoder` (a class or an import path), or `trust_code=True`.
    """
    state = read_policy_state(run, checkpoint, body, trust_code=trust_code)
    if doubt := state.get("doubt"):
        warnings.warn(doubt.text, stacklevel=2)
    return (MultiAgentPolicy if "agent_groups" in state["interface"] else Policy)(state, encoder)
