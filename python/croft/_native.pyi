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
def file_names(model: object, /) -> tuple[str, ...]: ...
def read_file(model: object, name: str, /) -> bytes | None: ...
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

# With the generator come its context, its vocabulary, the first five fields of its Sampling, and
# its stop tokens. All tokens travel as int32 in a buffer.
def open_generator(
    model: object, sequences: int, context: int, chunk_tokens: int, /
) -> tuple[object, int, int, tuple[float, int, float, float, float], bytes]: ...
def add_sequence(
    generator: object,
    prompt: Any,
    numbers: tuple[Any, ...],
    has_seed: bool,
    seed: int,
    new_tokens: int,
    stop_tokens: Any,
    logits: Any,
    /,
) -> int: ...
def step(generator: object, /) -> list[tuple[int, int, int]]: ...
def remove_sequence(generator: object, sequence: int, /) -> None: ...
def generator_counts(generator: object, /) -> tuple[int, int, int, int, float, float]: ...
