"""What looks wrong in a first observation, although dppo can read it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from dppo.spaces import tree
from dppo.spaces.observations import ObservationLayout, long_axes

_FLOAT32_WHOLE_NUMBERS = 2**24


def doubts_about(layout: ObservationLayout, batched: Any) -> Iterator[str]:
    for described in layout.fields.values():
        for part in described.parts:
            space: Any = tree.pick(layout.space, part.path) if part.path else layout.space
            if isinstance(space, spaces.Box):
                name = "the observation" + "".join(f"[{key!r}]" for key in part.path)
                values = np.asarray(tree.pick(batched, part.path)[0])
                if doubt := _doubt(space, values, described.kind == "image"):
                    yield f"{name} {doubt}"


def _doubt(space: spaces.Box, values: np.ndarray, is_image: bool) -> str | None:
    if long_axes(values.shape) != long_axes(space.shape):
        return f"has the shape {values.shape}, and is reshaped to its space's {space.shape}"
    if values.dtype.kind not in "iuf":
        return None
    low, high = values.min(), values.max()
    if space.low.dtype.kind != "f" and (values != np.floor(values)).any():
        return f"has fractions, and its space has the type {space.dtype}. An ONNX export would drop them"
    if is_image and (low < space.low.min() or high > space.high.max()):
        return (
            f"runs from {low:g} to {high:g}, and is scaled by its space's bounds of {space.low.min():g} and "
            f"{space.high.max():g}"
        )
    if (largest := max(-float(low), float(high))) > _FLOAT32_WHOLE_NUMBERS and values.dtype.itemsize > 4:
        grain = np.spacing(np.float32(largest))
        return f"holds {largest:.4g}, where float32 can't tell changes below {grain:g}. Subtract an offset"
    return None
