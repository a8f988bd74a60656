"""Builds ML models on a croft farm, and runs them on numpy arrays.

croft.submit("model.onnx", name="resnet", tags=["prod"])
logits = croft.load("resnet:prod")(image)

It also has ONNX Runtime's names, for `import croft as onnxruntime`.
"""

from croft import capi
from croft._native import version as __version__
from croft.errors import (
    ContextFullError,
    DamagedError,
    DeniedError,
    Error,
    ExhaustedError,
    InvalidError,
    MissingFileError,
    NotFoundError,
    StaleBuildWarning,
    UnreachableError,
    UnsupportedError,
)
from croft.generation import Generator, Sampling
from croft.model import Device, Model, load
from croft.replacing import get_build_info, get_version_string, replace_onnxruntime
from croft.session import InferenceSession, ModelMetadata, NodeArg
from croft.session_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from croft.session_values import IOBinding, OrtValue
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
    "ExecutionMode",
    "ExecutionOrder",
    "ExhaustedError",
    "Generator",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidError",
    "MissingFileError",
    "Model",
    "ModelMetadata",
    "NodeArg",
    "NotFoundError",
    "OrtValue",
    "Port",
    "RunOptions",
    "Sampling",
    "SessionOptions",
    "StaleBuildWarning",
    "UnreachableError",
    "UnsupportedError",
    "__version__",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "load",
    "preload_dlls",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
    "submit",
]
