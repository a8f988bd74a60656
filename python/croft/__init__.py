"""Builds ML models on a croft farm, and runs them on numpy arrays.

croft.submit("model.onnx", name="resnet", tags=["prod"])
logits = croft.load("resnet:prod")(image)
"""

from croft._native import version as __version__
from croft.errors import (
    ContextFullError,
    DamagedError,
    DeniedError,
    Error,
    ExhaustedError,
    InvalidError,
    NotFoundError,
    StaleBuildWarning,
    UnreachableError,
    UnsupportedError,
)
from croft.generation import Generator, Sampling
from croft.model import Device, Model, load
from croft.submission import Build, submit
from croft.tensors import DeviceArray, Port

__all__ = [
    "Build",
    "ContextFullError",
    "DamagedError",
    "DeniedError",
    "Device",
    "DeviceArray",
    "Error",
    "ExhaustedError",
    "Generator",
    "InvalidError",
    "Model",
    "NotFoundError",
    "Port",
    "Sampling",
    "StaleBuildWarning",
    "UnreachableError",
    "UnsupportedError",
    "__version__",
    "load",
    "submit",
]
