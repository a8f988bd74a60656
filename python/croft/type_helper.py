"""The TypeHelper of onnxruntime.transformers.io_binding_helper, which Optimum's models import."""

import importlib
from typing import Any

from croft.errors import InvalidError
from croft.session_values import ONNX_TYPES, dtype_from

# By a NodeArg's type: numpy's name, which is also PyTorch's.
NAMES = {f"tensor({own})": name for name, (_, own) in ONNX_TYPES.items() if name != "object"}


def name_of(ort_type: str) -> str:
    if ort_type not in NAMES:
        raise InvalidError(f"{ort_type} is not a tensor of numbers")
    return NAMES[ort_type]


class TypeHelper:
    """Converts a NodeArg's type, such as "tensor(float)"."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        number, _ = ONNX_TYPES[name_of(ort_type)]
        kind: type = dtype_from(number).type
        return kind

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(importlib.import_module("torch"), name_of(ort_type))
