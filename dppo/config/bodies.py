"""Names for the envs of a multi-task run. They appear in metrics and file names."""

import re
from collections.abc import Sequence

from dppo.plugins import Reference


def plain_name(text: str) -> str:
    """Fit for a file's name."""
    return re.sub(r"[^\w.-]+", "_", text)


def body_names(envs: Sequence[str]) -> list[str]:
    """Each env's own name; envs that share one are numbered."""
    plain = [plain_name(Reference.parse(env).name) for env in envs]
    if len({name.lower() for name in plain}) == len(plain):
        return plain
    return [f"{name}-{number}" for number, name in enumerate(plain, 1)]
