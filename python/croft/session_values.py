"""ONNX Runtime's OrtValue and IOBinding. Their tensors are numpy arrays, in the host's memory."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from croft import dlpack
from croft.errors import InvalidError, UnsupportedError
from croft.tensors import ELEMENTS, Array, as_array, dtype_of

# By numpy's name: ONNX's number and name.
ONNX_TYPES = {
    "float32": (1, "float"),
    "uint8": (2, "uint8"),
    "int8": (3, "int8"),
    "uint16": (4, "uint16"),
    "int16": (5, "int16"),
    "int32": (6, "int32"),
    "int64": (7, "int64"),
    "object": (8, "string"),
    "bool": (9, "bool"),
    "float16": (10, "float16"),
    "float64": (11, "double"),
    "uint32": (12, "uint32"),
    "uint64": (13, "uint64"),
    "complex64": (14, "complex64"),
    "complex128": (15, "complex128"),
    "bfloat16": (16, "bfloat16"),
}


def type_name(dtype: np.dtype[Any]) -> str:
    return f"tensor({ONNX_TYPES[dtype.name][1]})"


def dtype_from(element_type: Any) -> np.dtype[Any]:
    """Of one of numpy's types, or of ONNX's number for one."""
    if not isinstance(element_type, int):
        dtype: np.dtype[Any] = np.dtype(element_type)
        return dtype
    for name, (number, _) in ONNX_TYPES.items():
        if number == element_type and name in ELEMENTS:
            return dtype_of(ELEMENTS.index(name))
    raise UnsupportedError(f"unsupported ONNX element type {element_type}")


def check_host(device_type: str) -> None:
    if device_type != "cpu":
        raise UnsupportedError(f'an OrtValue must be on "cpu" in croft, not on "{device_type}"')


def array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    import ctypes  # which few programs need

    dtype = dtype_from(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size and not address:
        raise InvalidError("buffer_ptr is a null pointer")
    memory: Any = (ctypes.c_char * size).from_address(address) if size else None
    return np.ndarray(tuple(shape), dtype, memory)


class OrtValue:
    """It shares the memory of the array that it is made from."""

    __slots__ = ("_array",)

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        check_host(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        return cls(np.asarray(data, order="C").view(dtype_from(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        check_host(device_type)
        return cls(np.zeros(tuple(shape), dtype_from(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        return cls(as_array(data))

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype)

    def element_type(self) -> int:
        return ONNX_TYPES[self._array.dtype.name][0]

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def update_inplace(self, data: Any) -> None:
        array = as_array(data)
        if array.dtype != self._array.dtype or array.size != self._array.size:
            raise InvalidError(f"{self!r} cannot take {array.dtype}{list(array.shape)}")
        self._array[...] = array.reshape(self._array.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.export(self._array, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.HOST

    def __repr__(self) -> str:
        return f"OrtValue({self._array.dtype}{self.shape()})"


class IOBinding:
    """The inputs and outputs of InferenceSession.run_with_iobinding."""

    def __init__(self, session: object = None) -> None:
        self.inputs: dict[str, Any] = {}
        self.outputs: dict[str, Array | None] = {}  # None where each call makes a new array
        self.made: list[Any] = []  # by the last call, in the order of `outputs`

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = ortvalue.numpy()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_host(device_type)
        self.inputs[name] = array_at(buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        check_host(device_type)
        if buffer_ptr is None:
            self.outputs[name] = None
        elif element_type is None or shape is None:
            raise InvalidError("an output with a buffer_ptr needs its element_type and its shape")
        else:
            self.outputs[name] = array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.outputs[name] = ortvalue.numpy()

    def get_outputs(self) -> list[OrtValue]:
        return [OrtValue(array) for array in self.made]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [array.copy() for array in self.made]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs.clear()
        self.made = []

    def synchronize_inputs(self) -> None:
        """The host's memory needs no wait."""

    synchronize_outputs = synchronize_inputs
