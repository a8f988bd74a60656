"""InferenceSession: ONNX Runtime's way to run a model, on croft's models."""

import dataclasses
import math
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from croft import _native, model_file, session_options
from croft.errors import Error, InvalidError
from croft.model import Model, shared_device
from croft.session_options import Providers, RunOptions, SessionOptions
from croft.session_values import IOBinding, OrtValue, type_name
from croft.submission import Build, FilePath
from croft.tensors import Port

# Few calls feed an initializer, so a larger file is not held in memory for those that may.
OVERRIDABLE_KEPT_BYTES = 16 << 20
NO_VERSION = 2**63 - 1


@dataclasses.dataclass
class NodeArg:
    """An input or an output. An axis is a size, a name or None, and an unknown rank is []."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclasses.dataclass
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str
    graph_name: str
    domain: str
    version: int
    description: str
    graph_description: str


def describe_port(port: Port, unnamed: str) -> NodeArg:
    return NodeArg(port.name or unnamed, type_name(port.dtype), port.named_shape)


def describe_declared(declared: Mapping[str, Any], built: NodeArg | None) -> NodeArg:
    """As the file has it, with the sizes that compiling has found."""
    kind = declared["type"] or (built.type if built else "")
    shape = declared["shape"]
    if built and kind.startswith("tensor("):
        if shape is None or len(shape) != len(built.shape):
            shape = built.shape
        pairs = zip(shape, built.shape, strict=True)
        shape = [found if isinstance(found, int) else given for given, found in pairs]
    return NodeArg(declared["name"], kind, list(shape or ()))


class InferenceSession:
    """Runs an ONNX model's file or bytes, a reference such as "resnet:prod", or a bundle.

    A file is compiled on this machine at its first use, and never uploaded. Any thread may call
    `run`. The keywords that ONNX Runtime also takes, such as `disabled_optimizers`, do nothing.
    """

    def __init__(
        self,
        path_or_bytes: FilePath | bytes | Build,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, (str, os.PathLike, bytes, Build)):
            kind = type(path_or_bytes).__name__
            raise TypeError(f"a model is a path, bytes or a reference, not a {kind}")
        if not isinstance(sess_options, (SessionOptions, type(None))):
            raise TypeError(f"sess_options must be SessionOptions, not {sess_options!r}")
        self._source = path_or_bytes
        # Packages read these three, which are ONNX Runtime's.
        self._model_path = path_or_bytes if isinstance(path_or_bytes, (str, os.PathLike)) else None
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._sess_options = sess_options or SessionOptions()
        self._dims = dict(self._sess_options._dims)
        self._lock = threading.Lock()
        self._open(providers, provider_options)
        if self._sess_options.enable_profiling:
            warnings.warn("enable_profiling is ignored: use `croft bench --profile`", stacklevel=2)
        if self._sess_options.optimized_model_filepath and self._file:
            contents = self._file.read()
            with open(self._sess_options.optimized_model_filepath, "wb") as copy:
                copy.write(contents)

    # ---- Opening

    def _open(
        self, providers: Providers | None, options: Sequence[Mapping[Any, Any]] | None
    ) -> None:
        self._providers = session_options.choose_providers(providers, options)
        threads = max(self._sess_options.intra_op_num_threads, 0) or None
        self._device = shared_device(session_options.device_name(self._providers), threads)
        self._file = self._find_file()
        self._onnx = self._file.onnx if self._file else None
        inputs = self._onnx["inputs"] if self._onnx else []
        tensors = [port for port in inputs if not port["type"].startswith("map(")]
        self._unranked = [port["name"] for port in tensors if port["shape"] is None]
        self._scalars = [port["name"] for port in tensors if port["shape"] == []]
        self._overridable = [p["name"] for p in self._onnx["initializers"]] if self._onnx else []
        self._others: dict[object, Model] = {}  # by the ranks and the initializers of a call
        if self._file and (self._unranked or self._overridable):
            self._file.keep_contents(math.inf if self._unranked else OVERRIDABLE_KEPT_BYTES)
        self._usual = None if self._unranked else self._load({}, [])
        self._describe(self._usual)

    def _find_file(self) -> model_file.ModelFile | None:
        source = self._source
        if isinstance(source, Build):
            return None
        if isinstance(source, bytes):
            return model_file.ModelFile(source, self._device.home)
        text = os.fspath(source)
        is_bundle = model_file.is_bundle(text)
        is_file = model_file.is_meant(source) or (os.path.isfile(text) and not is_bundle)
        return model_file.ModelFile(text, self._device.home) if is_file else None

    def _load(self, ranks: Mapping[str, int], overrides: Sequence[str]) -> Model:
        if self._file:
            inputs = self._onnx["inputs"] if self._onnx else []
            axes = {axis for port in inputs for axis in port["shape"] or ()}
            dims = {name: size for name, size in self._dims.items() if name in axes}
            block = self._sess_options._entries.get(model_file.CHANNEL_BLOCK_KEY)
            choices = model_file.Choices(
                dims=dims, ranks=ranks, overrides=overrides, channel_block=block
            )
            model = self._device._open_file(self._file, None, choices)
        else:
            assert not isinstance(self._source, bytes)
            model = self._device.load(self._source)
        if session_options.DEFAULTS.seed is not None:
            model.seed(session_options.DEFAULTS.seed)
        return model

    def _describe(self, model: Model | None) -> None:
        inputs, results = (model.inputs, model.results) if model else ((), ())
        self._inputs = [describe_port(port, f"input_{n}") for n, port in enumerate(inputs)]
        self._outputs = [describe_port(port, f"output_{n}") for n, port in enumerate(results)]
        self._has_unnamed_input = not all(port.name for port in inputs)
        if self._onnx:
            built = {port.name: port for port in self._inputs + self._outputs}
            self._inputs, self._outputs = (
                [describe_declared(port, built.get(port["name"])) for port in self._onnx[side]]
                for side in ("inputs", "outputs")
            )
        self._output_names = [port.name for port in self._outputs]
        self._output_numbers = {name: number for number, name in enumerate(self._output_names)}

    def _model_for(self, feed: Mapping[str, Any]) -> Model:
        """The one that is compiled for the ranks and the initializers that the feed has."""
        overrides = [name for name in self._overridable if name in feed]
        if self._usual and not overrides:
            return self._usual
        ranks = {name: np.ndim(feed[name]) for name in self._unranked}
        key = (*ranks.values(), *overrides)
        if key not in self._others:
            with self._lock:
                if key not in self._others:
                    self._others[key] = self._load(ranks, overrides)
        return self._others[key]

    # ---- Calls

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The outputs of these names, or all of them, as numpy arrays."""
        if run_options is not None and run_options.terminate:
            raise Error("the call was not made, since run_options.terminate is set")
        model, results = self._usual, None
        labels = model.labels if model else None
        if model is not None and type(input_feed) is dict and (not labels or labels.takes_numbers):
            try:
                results = _native.call_plain(model._handle, model._layout, input_feed)
            except InvalidError as failure:
                if not any(np.ndim(input_feed[name]) for name in self._scalars):
                    raise model._explain(failure, input_feed) from None
        if results is None:
            results = self._run_any(input_feed)
        elif labels:
            labels.decode(results)
        if not output_names or output_names == self._output_names:
            return results
        return [results[number] for number in self._numbers_of(output_names)]

    def _numbers_of(self, names: Sequence[str]) -> list[int]:
        if isinstance(names, str):
            raise TypeError(f"output_names must be a list, such as [{names!r}], or None for all")
        try:
            return [self._output_numbers[name] for name in names]
        except KeyError as unknown:
            has = ", ".join(map(repr, self._output_names))
            raise InvalidError(f"the model has no output {unknown}: it has {has}") from None

    def _check_names(self, feed: Mapping[str, Any]) -> None:
        names = [port.name for port in self._inputs]
        has = ", ".join(map(repr, names)) or "none"
        if unknown := feed.keys() - names - set(self._overridable):
            raise InvalidError(f"the model has no input {min(map(repr, unknown))}: it has {has}")
        if missing := [name for name in names if name not in feed]:
            ports = self._usual.inputs if self._usual else ()
            types = {port.name: f" ({port.type_text})" for port in ports}
            listed = ", ".join(f'"{name}"{types.get(name, "")}' for name in missing)
            raise InvalidError(f"missing input{'s' * (len(missing) > 1)} {listed}")

    def _tidy(self, input_feed: Mapping[str, Any]) -> dict[str, Any]:
        """Allows what ONNX Runtime does: None for a name that is no input, and [x] for a scalar."""
        if not isinstance(input_feed, Mapping):
            raise TypeError(f"input_feed must be a dict of arrays by name, not {type(input_feed)}")
        feed = {
            name: value.numpy() if isinstance(value, OrtValue) else value
            for name, value in input_feed.items()
            if value is not None or any(port.name == name for port in self._inputs)
        }
        for name in self._scalars:
            value = feed.get(name)
            if isinstance(value, np.ndarray) and value.size == 1:
                feed[name] = value.reshape(())
            elif isinstance(value, list) and len(value) == 1:
                feed[name] = value[0]
        return feed

    def _run_any(self, input_feed: Mapping[str, Any]) -> list[Any]:
        """All outputs, from inputs of any kind."""
        feed = self._tidy(input_feed)
        self._check_names(feed)
        model = self._model_for(feed)
        ports = self._inputs if self._has_unnamed_input else model.inputs
        feed, strings = model.labels.encode(feed) if model.labels else (feed, None)
        results = model.run([feed[port.name] for port in ports])
        return model.labels.decode(results, strings) if model.labels else results

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback` on another thread, with the outputs and any failure's message."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
            except Exception as failure:  # the caller waits for the callback, whatever fails
                outputs, message = [], str(failure)
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        numbers = self._numbers_of(list(iobinding.outputs))
        if not numbers:
            raise InvalidError("the IOBinding has no output: call bind_output first")
        results = self.run(None, iobinding.inputs, run_options)
        made = []
        # A copy lets an output be bound to an input's memory, as state often is.
        for number, (name, bound) in zip(numbers, iobinding.outputs.items(), strict=True):
            result = results[number]
            if bound is not None:
                if (bound.dtype, bound.shape) != (result.dtype, result.shape):
                    given, found = (f"{a.dtype}{list(a.shape)}" for a in (bound, result))
                    raise InvalidError(f"output {name!r} is {found}, but is bound to {given}")
                bound[...] = result
            made.append(result if bound is None else bound)
        iobinding.made = made

    # ---- What it is

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """A call that feeds some has the model compiled again, with those as inputs."""
        declared = self._onnx["initializers"] if self._onnx else []
        return [describe_declared(port, None) for port in declared]

    def get_modelmeta(self) -> ModelMetadata:
        """A build has no descriptions, which may hold paths of the exporter's machine."""
        declared = self._onnx or (self._usual._declared if self._usual else {})
        return ModelMetadata(
            dict(declared.get("metadata", {})),
            declared.get("producer", ""),
            declared.get("graph", ""),
            declared.get("domain", ""),
            declared.get("version", NO_VERSION),
            declared.get("description", ""),
            declared.get("graph_description", ""),
        )

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The first of them runs the whole model."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(options) for name, options in self._providers.items()}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
    ) -> None:
        before = dict(vars(self))
        try:
            self._open(providers, provider_options)
        except BaseException:
            vars(self).update(before)
            raise

    def disable_fallback(self) -> None:
        """A call never moves to another device."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        return ""

    def get_profiling_start_time_ns(self) -> int:
        return 0
