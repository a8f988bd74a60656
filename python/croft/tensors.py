"""The types of a model's inputs and results, and tensors that stay on a device."""

import dataclasses
import importlib
import operator
from typing import Any

import numpy as np

from croft import _native
from croft.errors import InvalidError

Array = np.ndarray[Any, np.dtype[Any]]

# By CroftElement.
ELEMENTS = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)


def dtype_of(element: int) -> np.dtype[Any]:
    if ELEMENTS[element] == "bfloat16":
        importlib.import_module("ml_dtypes")  # which gives numpy that name
    return np.dtype(ELEMENTS[element])


class DeviceArray:
    """A tensor on a device, which any model of that device takes as an input.

    No call changes it, unless it is donated to that call. It cannot be used after that.
    """

    __slots__ = ("buffer", "dtype", "shape")

    def __init__(self, buffer: _native.Buffer, shape: tuple[int, ...], dtype: np.dtype[Any]):
        self.buffer = buffer
        self.shape = shape
        self.dtype = dtype

    def numpy(self) -> Array:
        """A copy on the host."""
        array = np.empty(self.shape, self.dtype)
        _native.read_buffer(self.buffer, array)
        return array

    def truncate(self, length: int, axis: int) -> None:
        """Keeps the first `length` positions along the axis, and the rest as room to grow in.

        Nothing is copied. It takes a cache back to an earlier token, or with 0 reserves room.
        """
        length, axis = operator.index(length), operator.index(axis)
        if not -len(self.shape) <= axis < len(self.shape) or not 0 <= length <= self.shape[axis]:
            raise InvalidError(f"{self!r} cannot be truncated to {length} along axis {axis}")
        if self.dtype.name not in ELEMENTS:
            raise InvalidError(f"no model takes {self!r}")
        axis %= len(self.shape)
        element = ELEMENTS.index(self.dtype.name)
        _native.truncate_buffer((self.buffer, self.shape), element, axis, length)
        self.shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceArray reaches numpy only as a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype}{list(self.shape)})"


@dataclasses.dataclass(frozen=True, slots=True)
class Port:
    """An input or a result. A size of None differs from call to call."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]


def dense(array: Array) -> Array:
    """The array itself, unless its elements are scattered or misaligned."""
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def as_input(value: Any, port: Port, number: int) -> Any:
    """The value as _native.call takes it. Only Python's own numbers and lists are converted."""
    if not isinstance(value, (np.ndarray, DeviceArray)):
        given = np.asarray(value)
        plain = isinstance(value, (int, float, complex, list, tuple)) and not hasattr(
            value, "dtype"
        )
        value = convert(given, port.dtype) if plain else given
    if value.dtype != port.dtype:
        name = f" ({port.name})" if port.name else ""
        raise InvalidError(f"input {number}{name} must be {port.dtype}, and is {value.dtype}")
    return (value.buffer, value.shape) if isinstance(value, DeviceArray) else dense(value)


def convert(numbers: Array, dtype: np.dtype[Any]) -> Array:
    """Rounds to a float type, and leaves alone what another type cannot hold exactly."""
    if numbers.dtype.kind not in ("biufc" if dtype.kind == "c" else "biuf"):
        return numbers
    with np.errstate(invalid="ignore"):
        converted = numbers.astype(dtype)
    return converted if dtype.kind not in "biu" or (converted == numbers).all() else numbers


def on_host(tensor: DeviceArray) -> Array:
    """An array over the tensor's own memory, if the host sees that. Nobody else may hold it."""
    try:
        memory = memoryview(tensor.buffer)
    except BufferError:
        return tensor.numpy()
    return np.ndarray(tensor.shape, tensor.dtype, memory)
