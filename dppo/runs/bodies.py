"""How a run's files hold several bodies. A run of one env has one body, with no name and no prefix."""

from collections.abc import Mapping
from typing import Any

from dppo.parallel.statistics import Row


def merged_row(rows: Mapping[str, Row], averaged: str) -> Row:
    """Each body's entries as `body/NAME/KEY`, and the mean of `averaged` if every body has it."""
    merged = {
        f"body/{name}/{key}" if name else key: value
        for name, row in rows.items()
        for key, value in row.items()
    }
    if "" not in rows and all(averaged in row for row in rows.values()):
        merged[averaged] = sum(row[averaged] for row in rows.values()) / len(rows)
    return merged


def merged_policies(policies: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """The content of a policy file."""
    return policies[""] if "" in policies else {"kind": "bodies", "bodies": dict(policies)}
