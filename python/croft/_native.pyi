from typing import Any

Shape = tuple[int, ...]
Port = tuple[str, int, tuple[int | None, ...], tuple[str | None, ...]]

# The inputs' names, the dtypes of the inputs and then the results, and each result's static shape.
Layout = tuple[tuple[str, ...], tuple[Any, ...], tuple[Any, ...]]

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
) -> tuple[object, bytes, str]: ...

# An empty home is the device's own. The last of the tuple is the model's warning.
def open_model(
    device: object, home: bytes, source: bytes, function: str | None, takes_signals: bool, /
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

# The results as arrays. It returns None, and calls nothing, unless `inputs` is a dict, a list or a
# tuple of just the model's inputs, each a dense numpy array of its port's type.
def call_plain(model: object, layout: Layout, inputs: object, /) -> list[Any] | None: ...

# If the elements in a DLPack capsule have 16 bits and the first code, it gives them the second.
def recode_dlpack(capsule: object, old_code: int, new_code: int, /) -> bool: ...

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

# A dict for each row of a float32 matrix. `columns` has the keys, each with its column.
def zip_rows(columns: dict[Any, int], scores: Any, /) -> list[dict[Any, float]]: ...
