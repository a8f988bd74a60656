"""croft in the place of ONNX Runtime, for packages whose own imports are not to be edited."""

import importlib.machinery
import sys
import types

# The release whose calls and operators croft follows. Packages check it before they use those.
ONNX_RUNTIME_VERSION = "1.32.0"


def replace_onnxruntime() -> None:
    """Makes each later `import onnxruntime` in this process give croft's InferenceSession."""
    import croft

    stand_in = types.ModuleType("onnxruntime", "croft, under ONNX Runtime's name.")
    vars(stand_in).update({name: getattr(croft, name) for name in croft.__all__})
    stand_in.__spec__ = importlib.machinery.ModuleSpec("onnxruntime", None, is_package=True)
    vars(stand_in).update(__version__=ONNX_RUNTIME_VERSION, __path__=[])
    sys.modules["onnxruntime"] = stand_in
    sys.modules["onnxruntime.capi"] = croft.capi
    sys.modules["onnxruntime.capi.onnxruntime_pybind11_state"] = (
        croft.capi.onnxruntime_pybind11_state
    )
