"""croft in the place of ONNX Runtime, for packages whose own imports are not to be edited."""

import importlib.machinery
import sys
import types
import warnings
from collections.abc import Mapping
from typing import Any

from croft.capi import onnxruntime_pybind11_state
from croft.type_helper import TypeHelper

# The release whose calls and operators croft follows. Packages check it before they use those.
ONNX_RUNTIME_VERSION = "1.32.0"
NAME = "onnxruntime"


def get_version_string() -> str:
    return ONNX_RUNTIME_VERSION


def get_build_info() -> str:
    import croft

    return f"croft {croft.__version__}, with the API of ONNX Runtime {ONNX_RUNTIME_VERSION}"


class VersionFinder:
    """Answers importlib.metadata.version("onnxruntime"), by which packages see if it is there."""

    @staticmethod
    def find_spec(*request: object) -> None:
        """The modules are in sys.modules already."""

    @staticmethod
    def find_distributions(context: Any = None) -> list[Any]:
        import importlib.metadata  # which is slow to import

        class Installed(importlib.metadata.Distribution):
            def read_text(self, filename: str) -> str | None:
                fields = f"Name: {NAME}\nVersion: {ONNX_RUNTIME_VERSION}\n"
                return fields if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                raise FileNotFoundError(f"croft stands in for {NAME}, and has no {path}")

        return [Installed()] if context and context.name == NAME else []


def add_module(name: str, contents: Mapping[str, object]) -> None:
    module = types.ModuleType(name, "croft, under ONNX Runtime's name.")
    module.__spec__ = importlib.machinery.ModuleSpec(name, None, is_package=True)
    vars(module).update(contents, __path__=[])
    sys.modules[name] = module
    parent, _, own = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], own, module)


def replace_onnxruntime() -> None:
    """Makes each later `import onnxruntime` in this process give croft's InferenceSession."""
    import croft

    if earlier := sys.modules.get(NAME):
        if getattr(earlier, "InferenceSession", None) is croft.InferenceSession:
            return
        warnings.warn(
            "onnxruntime is already imported, and whatever imported it will go on using it: "
            "call croft.replace_onnxruntime() before those imports",
            stacklevel=2,
        )
    api = {name: getattr(croft, name) for name in croft.__all__}
    api["__version__"] = ONNX_RUNTIME_VERSION
    errors = {k: v for k, v in vars(onnxruntime_pybind11_state).items() if isinstance(v, type)}
    modules: dict[str, Mapping[str, object]] = {
        "": api,
        ".capi": {},
        ".capi.onnxruntime_inference_collection": api,
        ".capi.onnxruntime_pybind11_state": api | errors,
        ".capi._pybind_state": api | errors,
        ".transformers": {},
        ".transformers.io_binding_helper": {"TypeHelper": TypeHelper},
    }
    for ending, contents in modules.items():
        add_module(NAME + ending, contents)
    sys.meta_path.insert(0, VersionFinder)
