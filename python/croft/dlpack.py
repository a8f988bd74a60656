"""Arrays of other libraries, such as PyTorch and JAX, as numpy arrays over the same memory."""

import importlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from croft import _native
from croft.errors import InvalidError

Array = np.ndarray[Any, np.dtype[Any]]

HOST = (1, 0)
HOST_TYPES = (1, 3)  # of DLPack's devices: plain memory, and what CUDA has pinned
UNSIGNED, BFLOAT = 1, 4  # DLPack's codes


class AsIntegers:
    """The same array, with bf16 given as uint16, since numpy refuses bf16."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.was_bf16 = False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.array.__dlpack__(**options)
        self.was_bf16 = _native.recode_dlpack(capsule, BFLOAT, UNSIGNED)
        return capsule

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()


def take(value: Any) -> Array:
    # No gradient passes through a call, and PyTorch lends nothing that wants one.
    source = AsIntegers(value.detach() if getattr(value, "requires_grad", False) else value)
    try:
        if source.__dlpack_device__()[0] not in HOST_TYPES:
            raise BufferError("it is on a GPU: copy it to the CPU first")
        array = np.from_dlpack(source)
    except (BufferError, RuntimeError) as cause:
        raise InvalidError(f"cannot read this {type(value).__name__} via DLPack: {cause}") from None
    return array.view(importlib.import_module("ml_dtypes").bfloat16) if source.was_bf16 else array


def take_to_write(value: Any) -> Array | None:
    """None if it is not such an array, or is one that never changes, as JAX's and croft's are."""
    is_mutable = hasattr(value, "__setitem__") and not hasattr(value, "at")
    return take(value) if is_mutable and hasattr(value, "__dlpack__") else None


def export(array: Array, options: Mapping[str, Any]) -> Any:
    """A capsule. `options` are the keywords of __dlpack__."""
    given = {name: value for name, value in options.items() if value is not None}
    if array.dtype.name != "bfloat16":
        return array.__dlpack__(**given)
    capsule = array.view(np.uint16).__dlpack__(**given)
    _native.recode_dlpack(capsule, UNSIGNED, BFLOAT)
    return capsule
