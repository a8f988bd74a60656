"""The types of a model's inputs and results, and tensors that stay on a device."""

import dataclasses
import importlib
import itertools
import operator
from typing import Any

import numpy as np

from croft import _native, dlpack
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

    No call changes it, unless it is donated to that call. It cannot be used after that. Once DLPack
    has lent its memory out, it is never written, as if it were a numpy array.
    """

    __slots__ = ("buffer", "dtype", "is_lent", "shape")

    def __init__(self, buffer: _native.Buffer, shape: tuple[int, ...], dtype: np.dtype[Any]):
        self.buffer = buffer
        self.shape = shape
        self.dtype = dtype
        self.is_lent = False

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
            raise InvalidError(f"{self!r} has an unsupported dtype")
        axis %= len(self.shape)
        element = ELEMENTS.index(self.dtype.name)
        _native.truncate_buffer((self.buffer, self.shape), element, axis, length)
        self.shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceArray cannot become a numpy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """Its own memory if the host sees that, and otherwise a copy on the host."""
        array = None if copy else view_of(self)
        if array is None and copy is False:
            raise BufferError("this DeviceArray cannot be read on the CPU without a copy")
        self.is_lent |= array is not None
        return dlpack.export(self.numpy() if array is None else array, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.HOST

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype}{list(self.shape)})"


@dataclasses.dataclass(frozen=True, slots=True)
class Port:
    """An input or an output of a model. None in `shape` is a dynamic size.

    `axes` has the name that an ONNX file gives each such axis, and None for the others.
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    axes: tuple[str | None, ...] = dataclasses.field(default=(), compare=False)

    @property
    def named_shape(self) -> list[int | str | None]:
        """Each axis's size, or else its name."""
        return [name or size for size, name in itertools.zip_longest(self.shape, self.axes)]

    @property
    def type_text(self) -> str:
        """Such as int64[batch, length]."""
        sizes = ("?" if size is None else str(size) for size in self.named_shape)
        return f"{self.dtype}[{', '.join(sizes)}]"

    def admits(self, shape: tuple[int, ...]) -> bool:
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(own in (None, size) for own, size in pairs)


def dense(array: Array) -> Array:
    """The array itself, unless its elements are scattered or misaligned."""
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def as_array(value: Any) -> Array:
    """Over the value's own memory, if it is numpy's or another library's array on the host."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    return value.numpy() if isinstance(value, DeviceArray) else dlpack.take(value)


def label_of(port: Port, number: int) -> str:
    return f"input {number} ({port.name})" if port.name else f"input {number}"


def as_input(value: Any, port: Port, number: int) -> Any:
    """The value as _native.call takes it. Only Python's own numbers and lists are converted."""
    if not isinstance(value, (np.ndarray, DeviceArray)):
        try:
            given = as_array(value)
        except ValueError as cause:
            raise InvalidError(f"{label_of(port, number)} is not an array: {cause}") from None
        plain = isinstance(value, (int, float, complex, list, tuple)) and not hasattr(
            value, "dtype"
        )
        if given.dtype.hasobject and not plain:
            wanted = f"an array of {port.type_text}"
            raise InvalidError(f"{label_of(port, number)} must be {wanted}, but is {value!r:.80}")
        value = convert(given, port.dtype) if plain else given
    if value.dtype != port.dtype:
        raise InvalidError(f"{label_of(port, number)} must be {port.dtype}, but is {value.dtype}")
    if isinstance(value, DeviceArray):
        # Whoever borrowed its memory may still read that, so no donation may take it.
        return on_host(value) if value.is_lent else (value.buffer, value.shape)
    return dense(value)


def check_shape(operand: Any, port: Port, number: int) -> None:
    """Of what as_input gave. It raises in numpy's words what libcroft would in MLIR's."""
    shape = operand[1] if isinstance(operand, tuple) else operand.shape
    if not port.admits(shape):
        rank = "" if len(shape) == len(port.shape) else f", of rank {len(shape)}"
        given = f"{port.dtype}{list(shape)}{rank}"
        message = f"{label_of(port, number)} must be {port.type_text}, but is {given}"
        raise InvalidError(message) from None


def convert(numbers: Array, dtype: np.dtype[Any]) -> Array:
    """Rounds to a float type, and leaves alone what another type cannot hold exactly."""
    if numbers.dtype.kind not in ("biufc" if dtype.kind == "c" else "biuf"):
        return numbers
    with np.errstate(invalid="ignore"):
        converted = numbers.astype(dtype)
    return converted if dtype.kind not in "biu" or (converted == numbers).all() else numbers


def view_of(tensor: DeviceArray) -> Array | None:
    """An array over the tensor's own memory, if the host sees that."""
    try:
        memory = memoryview(tensor.buffer)
    except BufferError:
        return None
    return np.ndarray(tensor.shape, tensor.dtype, memory)


def on_host(tensor: DeviceArray) -> Array:
    """With no copy, where it can. Nobody else may hold the tensor."""
    view = view_of(tensor)
    return tensor.numpy() if view is None else view
