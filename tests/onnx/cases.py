"""Small models in ONNX's text syntax, with random weights and inputs.

A file of models/ is a list of cases. Each starts with `# ` and what must hold, goes on with any
settings, and ends with a graph, less its name, and any functions:

    opset: 17            the default is 21
    sizes: n=2 m=3; n=1  the dynamic sizes, for each call
    x: 0 9               an input's range, in place of -2 to 2; it may use the sizes
    x: = [1, n]          its elements
    tolerance: 1e-2      in place of 1e-4

An input whose name starts with `w_` becomes an initializer.
"""

import dataclasses
import pathlib
import re
import sys

import numpy as np
import onnx
import onnxruntime

onnxruntime.disable_telemetry_events()


@dataclasses.dataclass
class Case:
    title: str
    text: str
    settings: dict

    def calls(self):
        for call in self.settings.get("sizes", "").split(";"):
            yield {name: int(size) for name, size in re.findall(r"(\w+)=(\d+)", call)}

    def draw(self, port, sizes, random):
        kind = port.type.tensor_type
        shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in kind.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        setting = self.settings.get(port.name, "0 1" if dtype == np.bool_ else "-2 2")
        if setting.startswith("="):
            return np.array(eval(setting[1:], dict(sizes)), dtype).reshape(shape)
        low, high = (eval(bound, dict(sizes)) for bound in setting.split())
        if dtype.kind == "f" and dtype.itemsize > 1:
            return np.asarray(random.uniform(low, high, shape)).astype(dtype)
        return np.asarray(random.integers(low, high + 1, shape)).astype(dtype)

    def model(self):
        opsets = f'"": {self.settings.get("opset", 21)}, "com.microsoft": 1, "local": 1'
        model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> g {self.text}")
        random = np.random.default_rng(1)
        for port in [port for port in model.graph.input if port.name.startswith("w_")]:
            array = self.draw(port, {}, random)
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, port.name))
            model.graph.input.remove(port)
        return model

    def feeds(self, model):
        random = np.random.default_rng(2)
        for sizes in self.calls():
            yield {port.name: self.draw(port, sizes, random) for port in model.graph.input}

    def save(self, folder):
        path = folder / "model.onnx"
        onnx.save(self.model(), path)
        return path


def parse(text, title=""):
    settings = dict(re.findall(r"^\s*(\w+): (.*)$", text, re.MULTILINE))
    return Case(title, re.sub(r"^\s*\w+: .*$", "", text, flags=re.MULTILINE), settings)


def all_cases():
    for path in sorted(pathlib.Path(__file__).with_name("models").glob("*.txt")):
        for block in re.split(r"^# ", path.read_text(), flags=re.MULTILINE)[1:]:
            title, _, text = block.partition("\n")
            yield parse(text, f"{path.stem}: {title}")


def session_options():
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return options


def onnx_runtime(model, options=None):
    return onnxruntime.InferenceSession(model.SerializeToString(), options or session_options())


if __name__ == "__main__":
    # Writes the models into a folder, as seeds for the fuzzer.
    for number, case in enumerate(all_cases()):
        onnx.save(case.model(), pathlib.Path(sys.argv[1], f"case{number}.onnx"))
