"""Seeded random ONNX graphs, for differential.py."""

import numpy as np

from . import control, elementwise, indexing, movement, quantised, reductions, tokens, windows  # noqa: F401
from .maker import GROUPS


def makers(g):
    """The functions for this graph, with how often each is chosen."""
    if g.real == np.float16:
        return GROUPS["plain"]
    boost = 8 if g.chance(0.3) else 0
    return GROUPS["plain"] | GROUPS["f32"] | {f: w * boost for f, w in GROUPS["quantised"].items()}
