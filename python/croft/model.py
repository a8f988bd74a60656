"""Devices, and the models that run on them."""

import operator
import os
import threading
import warnings
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np

from croft import _native, command
from croft.errors import Error, InvalidError, NotFoundError, StaleBuildWarning
from croft.submission import Build, FilePath
from croft.tensors import Array, DeviceArray, Port, as_input, dense, dtype_of, on_host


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
        self._handle, found_home = _native.open_device(
            name, threads or 0, copy_weights, os.fsencode(home or ""), self.farm, token
        )
        self.home = os.fsdecode(found_home)

    def load(self, source: FilePath | Build, function: str | None = None) -> "Model":
        """Opens NAME, NAME:TAG, NAME@BUILD or a bundle's path, as `croft run` would.

        A build is pulled if the device lacks it or is behind. If that fails, what was pulled
        before is opened, with a StaleBuildWarning.
        """
        return self._load(source, function)

    def _load(self, source: FilePath | Build, function: str | None) -> "Model":
        text = source.reference if isinstance(source, Build) else os.fspath(source)
        failure, namesake = self._pull_from_embedded_farm(text)
        try:
            model = Model(self, text, function)
        except NotFoundError:
            if failure:
                raise NotFoundError(*failure.args) from None
            raise
        model.warning = model.warning or namesake
        if failure and "@" not in text:
            model.warning = f"opened {model.name}@{model.build} as it was pulled: {failure}"
        if model.warning:
            warnings.warn(model.warning, StaleBuildWarning, stacklevel=3)
        return model

    def _pull_from_embedded_farm(self, source: str) -> tuple[Error | None, str | None]:
        """The failure, and the warning if a build from elsewhere is kept in place of its own."""
        if self.farm or source.lower().endswith(".zip") or not os.path.isdir(f"{self.home}/farm"):
            return None, None
        try:
            words = ["pull", "--local", f"--device={self.name}", "--", source]
            cause = command.run(words, {"CROFT_HOME": self.home}).get("warning")
        except Error as failure:
            return failure, None
        return None, cause and f"opened {source} as it was pulled: {cause}"

    def put(self, array: Any) -> DeviceArray:
        """Copies an array to the device."""
        host = dense(np.asarray(array))
        if host.dtype.hasobject:
            raise InvalidError("a device holds arrays of numbers, and not of objects")
        return DeviceArray(_native.create_buffer(self._handle, host), host.shape, host.dtype)

    def __repr__(self) -> str:
        return f"Device({self.name!r})"


class Model:
    """One function of a build, on a device. Any thread may call it, and a call releases the GIL.

    `state` has the number of each input that a result continues, such as a KV cache, and the
    number of that result. `files` has the names of the files that came with the build.
    """

    def __init__(self, device: Device, source: str, function: str | None) -> None:
        self.device = device
        takes_signals = threading.current_thread() is threading.main_thread()
        opened = _native.open_model(device._handle, os.fsencode(source), function, takes_signals)
        self._handle, self.name, self.build, self.target, self.function = opened[:5]
        inputs, results, self.warning = opened[5:]
        self.inputs = tuple(Port(name, dtype_of(kind), shape) for name, kind, shape in inputs)
        self.results = tuple(Port(name, dtype_of(kind), shape) for name, kind, shape in results)
        self.files = _native.file_names(self._handle)
        continuing = (_native.state_result(self._handle, n) for n in range(len(inputs)))
        self.state = {number: result for number, result in enumerate(continuing) if result >= 0}
        self._input_numbers: dict[int | str, int] = {n: n for n in range(len(inputs))}
        self._input_numbers |= {port.name: n for n, port in enumerate(self.inputs) if port.name}
        self._static_shapes: list[Any] = [
            None if None in port.shape else port.shape for port in self.results
        ]

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """The result as an array, or a tuple of them if there is not just one."""
        results = self.run(self._in_order(inputs, named) if named else inputs)
        return results[0] if len(results) == 1 else tuple(results)

    def run(
        self,
        inputs: Sequence[Any] | Mapping[str, Any],
        *,
        keep: Collection[int] = (),
        out: Mapping[int, Array] | None = None,
        donate: Collection[int | str] = (),
    ) -> list[Any]:
        """A list of the results. Those whose numbers are in `keep` stay on the device.

        `out` gives arrays, by the results' numbers, to write in place of new ones. For a result
        of dynamic size, that may be any array with the room, and a view of its start is returned.

        `donate` gives inputs up, by their numbers or names. The result that continues one stays
        on the device, and is made in its memory. A donated DeviceArray cannot be used again
        unless the call fails. A numpy array is never written.
        """
        if not isinstance(inputs, (tuple, list)):
            if not isinstance(inputs, Mapping):
                raise TypeError("run takes a list of the inputs, or a dict of them by name")
            inputs = self._in_order((), inputs)
        if len(inputs) != len(self.inputs):
            raise InvalidError(f"{self!r} takes {len(self.inputs)} inputs, not {len(inputs)}")
        operands = list(map(as_input, inputs, self.inputs, range(len(inputs))))
        donated = self._donated_numbers(donate) if donate else ()
        keep = frozenset(keep) if keep else ()
        if donated:
            continued = {self.state[number] for number in donated if number in self.state}
            keep = continued.difference(out or ()).union(keep)
        results: list[Any] = []
        for number, shape in enumerate(self._static_shapes):
            fresh = shape is not None and number not in keep and not (out and number in out)
            results.append(np.empty(shape, self.results[number].dtype) if fresh else None)
        if keep or out:
            self._place_results(results, keep, out or {})
        made = _native.call(self._open_handle(), operands + results, donated)
        for number, (buffer, shape) in enumerate(made):
            if buffer is not None:
                tensor = DeviceArray(buffer, shape, self.results[number].dtype)
                results[number] = tensor if number in keep else on_host(tensor)
            elif out and results[number].shape != shape:
                results[number] = np.ndarray(shape, results[number].dtype, results[number])
        return results

    def _open_handle(self) -> object:
        handle = self._handle
        if handle is None:
            raise InvalidError(f"{self!r} is closed")
        return handle

    def _donated_numbers(self, donate: Collection[int | str]) -> tuple[int, ...]:
        try:
            return tuple(map(self._input_numbers.__getitem__, donate))
        except KeyError as unknown:
            raise InvalidError(f"{self!r} has no input {unknown} to donate") from None

    def _place_results(
        self, results: list[Any], keep: Collection[int], out: Mapping[int, Array]
    ) -> None:
        for number in (*keep, *out):
            if number not in range(len(results)):
                raise InvalidError(f"{self!r} has no result {number!r}")
        for number, array in out.items():
            port = self.results[number]
            if number in keep:
                raise InvalidError(f"result {number} is in both keep and out")
            fits = isinstance(array, np.ndarray) and array.dtype == port.dtype
            if not (
                fits and array.flags.carray and self._static_shapes[number] in (None, array.shape)
            ):
                raise InvalidError(
                    f"out[{number}] must be a writable, contiguous {port.dtype}{list(port.shape)}"
                )
            results[number] = array

    def _in_order(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """The named inputs at their places, and the others filling the rest."""
        names = [port.name for port in self.inputs]
        if unknown := named.keys() - set(names):
            raise InvalidError(f"{self!r} has no input {min(unknown)!r}")
        unnamed = [name for name in names if name not in named]
        if len(inputs) != len(unnamed):
            raise InvalidError(f"{self!r} also takes {unnamed}, and has {len(inputs)} for them")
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
        """Whether a pull, such as by `croft pull --watch`, has moved its reference on since."""
        return _native.is_replaced(self._open_handle())

    @property
    def copied_bytes(self) -> int:
        """The bytes of state that its calls have copied so far. A call in place adds none."""
        return _native.copied_bytes(self._open_handle())

    def seed(self, number: int) -> None:
        """Makes the calls that follow repeatable. The first draws as `croft run --seed` does."""
        if not 0 <= operator.index(number) < 2**64:
            raise InvalidError(f"a seed is from 0 to 2**64 - 1, and not {number}")
        _native.seed(self._open_handle(), operator.index(number))

    def close(self) -> None:
        """Frees its memory, once the calls in progress end. So does dropping the model."""
        self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def __repr__(self) -> str:
        inputs = ", ".join(f"{p.name or '_'}: {p.dtype}{list(p.shape)}" for p in self.inputs)
        return f"{self.name}@{self.build}({inputs})"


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
) -> Model:
    """Device.load, on a device that models with the same settings share, and then Model.seed."""
    if isinstance(device, Device) and threads is not None:
        raise InvalidError("a Device has its own number of threads")
    chosen = device if isinstance(device, Device) else shared_device(device, threads)
    model = chosen._load(source, function)
    if seed is not None:
        model.seed(seed)
    return model
