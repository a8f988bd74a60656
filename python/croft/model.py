"""Devices, and the models that run on them."""

import functools
import json
import operator
import os
import threading
import warnings
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from croft import _native, command, dlpack, model_file
from croft.errors import Error, InvalidError, NotFoundError, StaleBuildWarning
from croft.labels import LABELS_FILE, Labels
from croft.submission import Build, FilePath, paths_of
from croft.tensors import (
    DeviceArray,
    Port,
    as_array,
    as_input,
    check_shape,
    dense,
    dtype_of,
    on_host,
)

DECLARED_FILE = "croft/declared.json"


class Device:
    """The CPU or a GPU: "cpu", "vulkan" or "vulkan:N". Any thread may use it.

    `threads` is for one call on the CPU, and by default all cores. As many calls run at once as
    the cores allow, so 1 suits a server with a thread for each core. `copy_weights` puts weights
    in huge pages, for many calls of a large model. `home`, `farm` and `token` stand for
    CROFT_HOME, CROFT_FARM and CROFT_TOKEN.
    """

    def __init__(
        self,
        name: str = "cpu",
        *,
        threads: int | None = None,
        copy_weights: bool = False,
        home: FilePath | None = None,
        farm: str | None = None,
        token: str | None = None,
    ) -> None:
        self.name = name
        self.farm = os.environ.get("CROFT_FARM", "") if farm is None else farm
        self._handle, found_home, self.target = _native.open_device(
            name, threads or 0, copy_weights, os.fsencode(home or ""), self.farm, token
        )
        self.home = os.fsdecode(found_home)

    def load(
        self,
        source: FilePath | Build,
        function: str | None = None,
        *,
        weights: FilePath | Iterable[FilePath] = (),
        dims: Mapping[str, int] | None = None,
        quantize: str | None = None,
        channel_block: int | str | None = None,
    ) -> "Model":
        """Opens NAME, NAME:TAG, NAME@BUILD, a bundle or a model's file, as `croft run` does.

        A build is pulled if the device lacks it or is behind. If that fails, what was pulled
        before is opened, with a StaleBuildWarning.

        A model's file or folder is compiled on this machine the first time, with the keywords as
        `submit` takes them, and is never uploaded.
        """
        choices = model_file.Choices(paths_of(weights), dims, quantize, channel_block=channel_block)
        return self._load(source, function, choices)

    def _open_file(
        self, file: model_file.ModelFile, function: str | None, choices: model_file.Choices
    ) -> "Model":
        def open_build(name: str) -> Model:
            return Model(self, name, function, file.cache)

        model = file.open(self.name, self.target, choices, open_build)
        model.name, model.build = file.label, 0
        return model

    def _load(
        self, source: FilePath | Build, function: str | None, choices: model_file.Choices
    ) -> "Model":
        if not isinstance(source, (str, os.PathLike, Build)):
            kind = type(source).__name__
            raise TypeError(f"load takes a reference, a path or a Build, not a {kind}")
        source = source.reference if isinstance(source, Build) else source
        text = os.fspath(source)
        if model_file.is_meant(source):
            return self._open_file(model_file.ModelFile(text, self.home), function, choices)
        if any(choices):
            raise InvalidError(f"{text} is already built: load takes these options only for a file")
        failure, namesake = self._pull_from_embedded_farm(text)
        try:
            model = Model(self, text, function)
        except NotFoundError:
            if failure:
                raise NotFoundError(*failure.args) from None
            raise
        model.warning = model.warning or namesake
        if failure and "@" not in text:
            model.warning = (
                f"opened {model.name}@{model.build}, which may be out of date: {failure}"
            )
        if model.warning:
            warnings.warn(model.warning, StaleBuildWarning, stacklevel=3)
        return model

    def _pull_from_embedded_farm(self, source: str) -> tuple[Error | None, str | None]:
        """The failure, and the warning if a build from elsewhere is kept in place of its own."""
        if self.farm or model_file.is_bundle(source) or not os.path.isdir(f"{self.home}/farm"):
            return None, None
        try:
            words = ["pull", "--local", f"--device={self.name}", "--", source]
            cause = command.run(words, {"CROFT_HOME": self.home}).get("warning")
        except Error as failure:
            return failure, None
        return None, cause and f"opened {source}, which may be out of date: {cause}"

    def put(self, array: Any) -> DeviceArray:
        """Copies an array to the device."""
        host = dense(as_array(array))
        if host.dtype.hasobject:
            raise InvalidError("put takes a numeric array, not one of dtype object")
        return DeviceArray(_native.create_buffer(self._handle, host), host.shape, host.dtype)

    def __repr__(self) -> str:
        return f"Device({self.name!r})"


class Model:
    """A loaded model: call it with numpy arrays. It is thread-safe, and a call releases the GIL.

    `inputs` and `results` describe its inputs and outputs. `state` maps the index of each stateful
    input, such as a KV cache, to the index of the output that updates it. `files` lists the extra
    files in the build, such as its tokenizer.
    """

    def __init__(self, device: Device, source: str, function: str | None, home: str = "") -> None:
        self.device = device
        takes_signals = threading.current_thread() is threading.main_thread()
        opened = _native.open_model(
            device._handle, os.fsencode(home), os.fsencode(source), function, takes_signals
        )
        self._handle, self.name, self.build, self.target, self.function = opened[:5]
        inputs, results, self.warning = opened[5:]
        self.inputs = tuple(Port(name, dtype_of(e), shape, axes) for name, e, shape, axes in inputs)
        self.results = tuple(
            Port(name, dtype_of(e), shape, axes) for name, e, shape, axes in results
        )
        self.files = _native.file_names(self._handle)
        continuing = (_native.state_result(self._handle, n) for n in range(len(inputs)))
        self.state = {number: result for number, result in enumerate(continuing) if result >= 0}
        self._input_numbers: dict[int | str, int] = {n: n for n in range(len(inputs))}
        self._input_numbers |= {port.name: n for n, port in enumerate(self.inputs) if port.name}
        self._result_numbers: dict[int | str, int] = {n: n for n in range(len(results))}
        self._result_numbers |= {port.name: n for n, port in enumerate(self.results) if port.name}
        self._static_shapes: tuple[Any, ...] = tuple(
            None if None in port.shape else port.shape for port in self.results
        )
        self._layout = (
            tuple(port.name for port in self.inputs),
            tuple(port.dtype for port in self.inputs + self.results),
            self._static_shapes,
        )

    @functools.cached_property
    def _declared(self) -> dict[str, Any]:
        """What an ONNX file said about itself. It is empty for other models."""
        text = _native.read_file(self._open_handle(), DECLARED_FILE)
        return dict(json.loads(text).get(self.function, {})) if text else {}

    @functools.cached_property
    def labels(self) -> Labels | None:
        """What converts its strings and dicts, or None if its ports hold plain numbers."""
        contents = _native.read_file(self._open_handle(), LABELS_FILE)
        return Labels(contents, self.inputs, self.results) if contents else None

    @property
    def metadata(self) -> dict[str, str]:
        """An ONNX model's metadata_props."""
        return dict(self._declared.get("metadata", {}))

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Runs the model. Returns its one output as an array, or else a tuple of its outputs."""
        results = self.run(self._in_order(inputs, named) if named else inputs)
        return results[0] if len(results) == 1 else tuple(results)

    def run(
        self,
        inputs: Sequence[Any] | Mapping[str, Any],
        *,
        keep: Collection[int | str] = (),
        out: Mapping[Any, Any] | None = None,
        donate: Collection[int | str] = (),
    ) -> list[Any]:
        """Runs the model on a list of inputs, or a dict by name, and returns a list of outputs.

        `keep` names or numbers the outputs to leave on the device, as DeviceArrays.

        `out` maps outputs to existing arrays to write into. For an output with a dynamic shape,
        any array that is large enough will do, and a view of its start is returned.

        `donate` names or numbers the inputs whose memory the call may reuse, such as a KV cache.
        The output that updates such an input stays on the device. A donated DeviceArray cannot be
        used again, unless the call fails. A numpy array is never written.
        """
        try:
            if not (keep or out or donate):
                results = _native.call_plain(self._open_handle(), self._layout, inputs)
                if results is not None:
                    return results
            return self._call(self._operands(inputs), keep, out or {}, donate)
        except InvalidError as failure:
            raise self._explain(failure, inputs) from None

    def _explain(self, failure: InvalidError, inputs: Any) -> InvalidError:
        """The failure, or a plainer one if an input has the wrong shape."""
        try:
            for number, operand in enumerate(self._operands(inputs)):
                check_shape(operand, self.inputs[number], number)
        except InvalidError as plainer:
            return plainer
        return failure

    def _operands(self, inputs: Sequence[Any] | Mapping[str, Any]) -> list[Any]:
        if not isinstance(inputs, (tuple, list)):
            if not isinstance(inputs, Mapping):
                raise TypeError("run takes a list of the inputs, or a dict of them by name")
            inputs = self._in_order((), inputs)
        if len(inputs) != len(self.inputs):
            raise InvalidError(f"{self!r} takes {len(self.inputs)} inputs, not {len(inputs)}")
        return list(map(as_input, inputs, self.inputs, range(len(inputs))))

    def _call(
        self,
        operands: list[Any],
        keep: Collection[int | str],
        out: Mapping[Any, Any],
        donate: Collection[int | str],
    ) -> list[Any]:
        donated = self._donated_numbers(donate) if donate else ()
        kept = set(self._numbers_of_results(keep)) if keep else set()
        placed = dict(zip(self._numbers_of_results(out), out.values(), strict=True)) if out else {}
        kept.update(self.state[n] for n in donated if self.state.get(n) not in (None, *placed))
        results: list[Any] = []
        for number, shape in enumerate(self._static_shapes):
            if number in placed:
                results.append(self._as_output(placed[number], number, number in kept))
            else:
                fresh = shape is not None and number not in kept
                results.append(np.empty(shape, self.results[number].dtype) if fresh else None)
        made = _native.call(self._open_handle(), operands + results, donated)
        for number, (buffer, shape) in enumerate(made):
            if buffer is not None:
                tensor = DeviceArray(buffer, shape, self.results[number].dtype)
                results[number] = tensor if number in kept else on_host(tensor)
            elif placed and results[number].shape != shape:
                results[number] = np.ndarray(shape, results[number].dtype, results[number])
        return results

    def _open_handle(self) -> object:
        handle = self._handle
        if handle is None:
            raise InvalidError(f"{self!r} is closed")
        return handle

    def _donated_numbers(self, donate: Collection[int | str]) -> tuple[int, ...]:
        try:
            return tuple(map(self._input_numbers.__getitem__, one_or_several(donate)))
        except KeyError as unknown:
            raise InvalidError(f"{self!r} has no input {unknown} to donate") from None

    def _numbers_of_results(self, results: Collection[int | str]) -> list[int]:
        try:
            return list(map(self._result_numbers.__getitem__, one_or_several(results)))
        except KeyError as unknown:
            has = describe(self.results)
            raise InvalidError(f"{self!r} has no output {unknown}: it has {has}") from None

    def _as_output(self, value: Any, number: int, is_kept: bool) -> Any:
        port = self.results[number]
        key = port.name or number
        if is_kept:
            raise InvalidError(f"output {key!r} is in both keep and out")
        array = value if isinstance(value, np.ndarray) else dlpack.take_to_write(value)
        if not (
            array is not None
            and array.dtype == port.dtype
            and array.flags.carray
            and self._static_shapes[number] in (None, array.shape)
        ):
            raise InvalidError(f"out[{key!r}] must be a writable, contiguous {port.type_text}")
        return array

    def _in_order(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """The named inputs at their places, and the others filling the rest."""
        names = self._layout[0]
        if unknown := named.keys() - set(names):
            raise InvalidError(f"{self!r} has no input {min(map(repr, unknown))}")
        unnamed = [port for port in self.inputs if port.name not in named]
        if len(inputs) < len(unnamed):
            missing = unnamed[len(inputs) :]
            raise InvalidError(f"missing input{'s' * (len(missing) > 1)} {describe(missing)}")
        if len(inputs) > len(unnamed):
            given = len(inputs) + len(named)
            raise InvalidError(f"{self!r} takes {len(names)} inputs, not {given}")
        rest = iter(inputs)
        return [named[name] if name in named else next(rest) for name in names]

    def read_file(self, name: str) -> bytes:
        """One of `files`, such as "tokenizer.json"."""
        contents = _native.read_file(self._open_handle(), name)
        if contents is None:
            has = ", ".join(self.files) or "none"
            raise NotFoundError(f"{self.name}@{self.build} has no file {name}; it has {has}")
        return contents

    def is_replaced(self) -> bool:
        """Whether another build has since been pulled for its name, as by `croft pull --watch`."""
        return _native.is_replaced(self._open_handle())

    @property
    def copied_bytes(self) -> int:
        """Bytes of state, such as a KV cache, that calls copied instead of updating in place."""
        return _native.copied_bytes(self._open_handle())

    def seed(self, number: int) -> None:
        """Makes the calls that follow repeatable. The first draws as `croft run --seed` does."""
        if not 0 <= operator.index(number) < 2**64:
            raise InvalidError(f"a seed must be from 0 to 2**64 - 1, not {number}")
        _native.seed(self._open_handle(), operator.index(number))

    def close(self) -> None:
        """Frees its memory, once the calls in progress end. So does dropping the model."""
        self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def __repr__(self) -> str:
        inputs = ", ".join(f"{port.name or '_'}: {port.type_text}" for port in self.inputs)
        return f"{self.name}@{self.build}({inputs})" if self.build else f"{self.name}({inputs})"


def describe(ports: Iterable[Port]) -> str:
    return ", ".join(f'"{port.name}" ({port.type_text})' for port in ports)


def one_or_several(keys: Collection[int | str]) -> Collection[int | str]:
    return [keys] if isinstance(keys, str) else keys


SHARED_DEVICES: weakref.WeakValueDictionary[object, Device] = weakref.WeakValueDictionary()


def shared_device(name: str, threads: int | None) -> Device:
    variables = ("CROFT_HOME", "CROFT_FARM", "CROFT_TOKEN", "XDG_DATA_HOME", "HOME")
    key = (name, threads, *map(os.environ.get, variables))
    shared = SHARED_DEVICES.get(key)
    if shared is None:
        shared = SHARED_DEVICES.setdefault(key, Device(name, threads=threads))
    return shared


def load(
    source: FilePath | Build,
    device: str | Device = "cpu",
    *,
    function: str | None = None,
    threads: int | None = None,
    seed: int | None = None,
    weights: FilePath | Iterable[FilePath] = (),
    dims: Mapping[str, int] | None = None,
    quantize: str | None = None,
    channel_block: int | str | None = None,
) -> Model:
    """Opens a model's file or folder, a bundle, or a build: NAME, NAME:TAG or NAME@BUILD.

    `device` is "cpu", "vulkan" or "vulkan:N". `threads` is the number of CPU threads for one call,
    by default one for each core. `seed` makes random ops repeatable. See Device.load for the rest.
    """
    if isinstance(device, Device) and threads is not None:
        raise InvalidError("threads cannot be given with a Device: give it to Device()")
    chosen = device if isinstance(device, Device) else shared_device(device, threads)
    choices = model_file.Choices(paths_of(weights), dims, quantize, channel_block=channel_block)
    model = chosen._load(source, function, choices)
    if seed is not None:
        model.seed(seed)
    return model
