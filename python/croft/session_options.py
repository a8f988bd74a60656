"""ONNX Runtime's options, providers and settings, for InferenceSession.

Many tune what croft has no use for, such as arenas and graph rewrites. Those are kept and change
nothing. One that would change a model's results is followed or refused.
"""

import dataclasses
import enum
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from croft.errors import InvalidError, UnsupportedError

CPU = "CPUExecutionProvider"
VULKAN = "VulkanExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def entry_of(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry called {key}")
    return entries[key]


@dataclasses.dataclass(eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0  # of one call; 0 for all cores
    optimized_model_filepath: str = ""  # gets a copy of the model
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _dims: dict[str, int] = dataclasses.field(default_factory=dict)
    _entries: dict[str, str] = dataclasses.field(default_factory=dict)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Compiles the model for this size of the inputs' axes of that name."""
        self._dims[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """The axes stay dynamic."""

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Only "croft.channel_block" has an effect: it stands for `croft run --channel-block`."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return entry_of(self._entries, key)

    def add_initializer(self, *initializers: object) -> NoReturn:
        raise UnsupportedError("croft cannot take initializers from memory: save them in the model")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise UnsupportedError(f"croft cannot run the custom ops of {path}")


@dataclasses.dataclass(eq=False)
class RunOptions:
    terminate: bool = False  # fails the calls that have yet to start
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = dataclasses.field(default_factory=dict)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return entry_of(self._entries, key)


def get_available_providers() -> list[str]:
    """The CPU comes first, so a program that takes them all runs on it."""
    return [CPU, VULKAN]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def choose_providers(
    providers: Providers | None, options: Sequence[Mapping[Any, Any]] | None
) -> dict[str, dict[str, str]]:
    """The first of them that croft has, with its options, and then the CPU."""
    if isinstance(providers, str):
        providers = [providers]
    if options and len(options) != len(providers or ()):
        raise InvalidError("provider_options needs a dict for each of the providers")
    for number, provider in enumerate(providers or ()):
        name, own = (provider, {}) if isinstance(provider, str) else provider
        if name in (CPU, VULKAN):
            chosen = options[number] if options else own
            settings = {str(key): str(value) for key, value in chosen.items()}
            return {name: settings} if name == CPU else {name: settings, CPU: {}}
        available = ", ".join(get_available_providers())
        warnings.warn(f"croft has no {name}; its providers are {available}", stacklevel=4)
    return {CPU: {}}


def device_name(providers: Mapping[str, Mapping[str, str]]) -> str:
    if VULKAN not in providers:
        return "cpu"
    number = providers[VULKAN].get("device_id")
    return "vulkan" if number is None else f"vulkan:{number}"


@dataclasses.dataclass
class Defaults:
    seed: int | None = None


DEFAULTS = Defaults()


def set_seed(seed: int) -> None:
    """Makes the random ops of later sessions repeatable."""
    DEFAULTS.seed = seed % 2**64


def ignore(*arguments: object, **keywords: object) -> None:
    """croft has no logger and no telemetry, and loads nothing of CUDA."""


set_default_logger_severity = set_default_logger_verbosity = ignore
disable_telemetry_events = enable_telemetry_events = preload_dlls = ignore
