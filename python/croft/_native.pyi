from typing import Any

Shape = tuple[int, ...]
Port = tuple[str, int, tuple[int | None, ...]]

version: str

class Buffer:
    def __buffer__(self, flags: int, /) -> memoryview: ...

def open_device(
    name: str,
    threads: int,
    copy_weights: bool,
    home: bytes,
    farm: str | None,
    token: str | None,
    /,
) -> tuple[object, bytes]: ...

# The last of the tuple is the model's warning.
def open_model(
    device: object, source: bytes, function: str | None, takes_signals: bool, /
) -> tuple[object, str, int, str, str, list[Port], list[Port], str | None]: ...
def is_replaced(model: object, /) -> bool: ...
def seed(model: object, number: int, /) -> None: ...
def create_buffer(device: object, array: Any, /) -> Buffer: ...
def read_buffer(buffer: Buffer, array: Any, /) -> None: ...
def truncate_buffer(
    tensor: tuple[Buffer, Shape], element: int, axis: int, length: int, /
) -> None: ...
def state_result(model: object, number: int, /) -> int: ...
def copied_bytes(model: object, /) -> int: ...

# An input is an array of its port's element, or a buffer with its shape. A result is an array to
# write, or None for a new buffer. It returns each result's new buffer, if any, and its shape.
def call(
    model: object, operands: list[Any], donated: tuple[int, ...], /
) -> list[tuple[Buffer | None, Shape]]: ...
