"""Times each call of the Python package on a pulled model, and prints their seconds as JSON.

usage: python bench/library.py REF [FOLDER ONNX_FILE]. With the model's files, it also times
`submit` and `InferenceSession`.
"""

import functools
import json
import sys
import tempfile
import timeit
from collections.abc import Callable
from typing import Any

import croft
import numpy as np

ROUNDS = 5
ROUND_SECONDS = 0.002


def least_seconds(action: Callable[[], Any]) -> float:
    count = 1 + int(ROUND_SECONDS / timeit.timeit(action, number=1))
    return min(timeit.repeat(action, number=count, repeat=ROUNDS)) / count


def main(reference: str, folder: str | None = None, onnx_file: str | None = None) -> None:
    device = croft.Device()
    model = device.load(reference)
    inputs = [np.zeros([size or 1 for size in port.shape], port.dtype) for port in model.inputs]
    named = {port.name: array for port, array in zip(model.inputs, inputs, strict=True)}
    resident = [*map(device.put, inputs)]
    numbers = range(len(model.results))
    out = dict(enumerate(model.run(inputs)))
    actions: dict[str, Callable[[], Any]] = {
        "croft.Device": croft.Device,
        "croft.load, close": lambda: croft.load(reference, device).close(),
        "model(inputs)": lambda: model(*inputs),
        "model(name=input)": lambda: model(**named),
        "Model.run, keep": lambda: model.run(resident, keep=[*numbers]),
        "Model.run, out": lambda: model.run(inputs, out=out),
        "Model.is_replaced": model.is_replaced,
        "Device.put": lambda: [*map(device.put, inputs)],
        "DeviceArray.numpy": lambda: [array.numpy() for array in resident],
    }
    seconds = {name: least_seconds(action) for name, action in actions.items()}
    if folder:
        with tempfile.TemporaryDirectory() as home:
            files: Any = {
                "model": f"{folder}/model.mlir",
                "weights": f"{folder}/weights.safetensors",
            }
            submit = functools.partial(
                croft.submit, **files, name="a", targets="x86-64-v2", home=home
            )
            seconds["croft.submit, unchanged"] = min(timeit.repeat(submit, number=1, repeat=3))
    if onnx_file:
        start = functools.partial(croft.InferenceSession, onnx_file)
        seconds["InferenceSession, first"] = timeit.timeit(start, number=1)
        seconds["InferenceSession, cached"] = least_seconds(start)
        seconds["InferenceSession.run"] = least_seconds(functools.partial(start().run, None, named))
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
