"""Building a model on a farm, from a file or from JAX."""

import dataclasses
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from croft import command
from croft.errors import InvalidError
from croft.tensors import ELEMENTS

FilePath = str | os.PathLike[str]

# It has no complex128.
SAFETENSORS_TYPES = dict(
    zip(ELEMENTS, "BOOL I8 I16 I32 I64 U8 U16 U32 U64 F16 BF16 F32 F64 C64".split(), strict=False)
)


class Lowered(Protocol):
    """What `jax.jit(function).lower(...)` returns."""

    def as_text(self, *, debug_info: bool) -> str: ...


class Exported(Protocol):
    """What `jax.export.export(...)(...)` returns, which may have dynamic sizes."""

    def mlir_module(self) -> Any: ...


@dataclasses.dataclass(frozen=True)
class Build:
    """A build that is ready. `compiled` and `cached` count variants."""

    name: str
    build: int
    executables: int
    compiled: int
    cached: int
    uploaded_bytes: int
    compile_seconds: float

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.build}"


def paths_of(values: FilePath | Iterable[FilePath]) -> list[str]:
    several = [values] if isinstance(values, (str, os.PathLike)) else values
    return [os.fspath(value) for value in several]


def submit(
    model: FilePath | Lowered | Exported,
    params: Any = None,
    *,
    name: str,
    weights: FilePath | Iterable[FilePath] = (),
    files: FilePath | Iterable[FilePath] = (),
    tags: str | Iterable[str] = (),
    targets: str | Iterable[str] = (),
    labels: Mapping[str, str] | None = None,
    dims: Mapping[str, int] | None = None,
    quantize: str | None = None,
    channel_block: int | str | None = None,
    force: bool = False,
    home: FilePath | None = None,
    farm: str | None = None,
    token: str | None = None,
) -> Build:
    """Builds a model's file or folder, or a lowered or exported JAX function, and waits for it.

    `params` become weights: the tree of arrays that a JAX function takes, or for a file a dict of
    arrays by key. `weights` are safetensors files. The others are the flags of `croft submit`.
    """
    import tempfile  # which a start from the cache does without

    if isinstance(params, (str, os.PathLike)):
        raise TypeError("params takes arrays, not a path: give a safetensors file as weights=")
    words = ["submit", f"--name={name}"]
    for flag, values in [("weights", weights), ("file", files), ("tag", tags), ("target", targets)]:
        words += [f"--{flag}={value}" for value in paths_of(values)]
    words += [f"--label={key}={value}" for key, value in (labels or {}).items()]
    words += [f"--dim={key}={size}" for key, size in (dims or {}).items()]
    words += [] if quantize is None else [f"--quantize={quantize}"]
    words += [] if channel_block is None else [f"--channel-block={channel_block}"]
    words += ["--force"] if force else []
    variables = {
        "CROFT_HOME": None if home is None else os.fspath(home),
        "CROFT_FARM": farm,
        "CROFT_TOKEN": token,
    }
    with tempfile.TemporaryDirectory(prefix="croft-") as folder:
        if isinstance(model, (str, os.PathLike)):
            path, tensors = os.fspath(model), params
        else:
            path, tensors = f"{folder}/model.mlir", flatten(params)
            with open(path, "w", encoding="utf-8") as file:
                file.write(text_of(model))
        if tensors:
            write_safetensors(f"{folder}/params.safetensors", tensors)
            words.append(f"--weights={folder}/params.safetensors")
        report = command.run([*words, "--", path], variables)
    return Build(**{field.name: report[field.name] for field in dataclasses.fields(Build)})


def text_of(model: Lowered | Exported) -> str:
    if hasattr(model, "mlir_module"):
        return str(model.mlir_module())
    if hasattr(model, "as_text"):
        # Only with debug_info do the arguments have the names that weights bind to.
        return model.as_text(debug_info=True)
    raise TypeError("submit takes a path, or jax.jit(function).lower(params, *inputs)")


def flatten(params: Any) -> dict[str, Any]:
    if params is None:
        return {}
    from jax import tree_util

    leaves = tree_util.tree_leaves_with_path(params)
    tensors = {tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
    if "" in tensors:
        raise InvalidError("params is one array: give it its argument's name, as in {'w': array}")
    if len(tensors) < len(leaves):
        raise InvalidError("two arrays of params have the same path, once it is joined with dots")
    return tensors


def write_safetensors(path: FilePath, tensors: Mapping[str, Any]) -> None:
    """One array at a time is on the host."""
    header, offset = {}, 0
    typed = {k: t if hasattr(t, "dtype") else np.asarray(t) for k, t in tensors.items()}
    for key, tensor in typed.items():
        kind = SAFETENSORS_TYPES.get(str(tensor.dtype))
        if not kind:
            raise InvalidError(f"the parameter {key} has the unsupported dtype {tensor.dtype}")
        span = [offset, offset + tensor.nbytes]
        header[key] = {"dtype": kind, "shape": list(tensor.shape), "data_offsets": span}
        offset += tensor.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for tensor in typed.values():
            file.write(np.ascontiguousarray(tensor).reshape(-1).view(np.uint8).data)
