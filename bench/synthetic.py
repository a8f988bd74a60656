"""Models of any size, written as text, for timing what is done with a model and not its kernels."""

import dataclasses
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

from bench.folder import WEIGHTS, Tensor, load_weights, save_arrays


def tensor(*sizes: int) -> str:
    return f"tensor<{'x'.join(map(str, sizes))}xf32>"


def transformer(layers: int) -> str:
    """Its weights are inputs."""
    x, w, row, scores = tensor(32, 64), tensor(64, 64), tensor(32), tensor(32, 32)
    layer = f"""
  %sq# = stablehlo.multiply %x#, %x# : {x}
  %sum# = stablehlo.reduce(%sq# init: %zero) applies stablehlo.add across dimensions = [1]
      : ({x}, tensor<f32>) -> {row}
  %r# = stablehlo.rsqrt %sum# : {row}
  %rs# = stablehlo.broadcast_in_dim %r#, dims = [0] : ({row}) -> {x}
  %n# = stablehlo.multiply %x#, %rs# : {x}
  %q# = stablehlo.dot %n#, %wq# : ({x}, {w}) -> {x}
  %k# = stablehlo.dot %n#, %wk# : ({x}, {w}) -> {x}
  %v# = stablehlo.dot %n#, %wv# : ({x}, {w}) -> {x}
  %s# = stablehlo.dot_general %q#, %k#, contracting_dims = [1] x [1] : ({x}, {x}) -> {scores}
  %e# = stablehlo.exponential %s# : {scores}
  %t# = stablehlo.reduce(%e# init: %zero) applies stablehlo.add across dimensions = [1]
      : ({scores}, tensor<f32>) -> {row}
  %ts# = stablehlo.broadcast_in_dim %t#, dims = [0] : ({row}) -> {scores}
  %p# = stablehlo.divide %e#, %ts# : {scores}
  %a# = stablehlo.dot %p#, %v# : ({scores}, {x}) -> {x}
  %h# = stablehlo.dot %a#, %wh# : ({x}, {w}) -> {x}
  %g# = stablehlo.tanh %h# : {x}
  %x+ = stablehlo.add %x#, %g# : {x}"""
    weights = "".join(f", %w{part}{i}: {w}" for i in range(layers) for part in "qkvh")
    body = "".join(layer.replace("#", str(i)).replace("+", str(i + 1)) for i in range(layers))
    return (
        f"func.func @main(%x0: {x}{weights}) -> {x} {{\n"
        f"  %zero = stablehlo.constant dense<0.0> : tensor<f32>{body}\n"
        f"  return %x{layers} : {x}\n}}\n"
    )


@dataclasses.dataclass(frozen=True)
class Network:
    """Dense layers on the first input. Each other input is negated, into a result of its own."""

    layers: int = 4
    width: int = 72
    spread: int = 1  # of the widths; with a wide one, most layers have an executable of their own
    batch: int = 2
    inputs: int = 1

    def shapes(self) -> list[tuple[int, int]]:
        more = np.random.default_rng(0).integers(self.spread, size=self.layers)
        widths = [self.width, *(self.width + int(each) for each in more)]
        return list(zip(widths, widths[1:], strict=False))

    def text(self) -> str:
        given = tensor(self.batch, self.width)
        arguments = [f'%i{i}: {given} loc("x{i}")' for i in range(self.inputs)]
        lines = [f"%r{i} = stablehlo.negate %i{i} : {given}" for i in range(1, self.inputs)]
        last = "%i0"
        for i, (before, after) in enumerate(self.shapes()):
            x, w, y = tensor(self.batch, before), tensor(before, after), tensor(self.batch, after)
            arguments.append(f'%w{i}: {w} loc("w{i}"), %b{i}: {tensor(after)} loc("b{i}")')
            lines += [
                f"%d{i} = stablehlo.dot {last}, %w{i} : ({x}, {w}) -> {y}",
                f"%c{i} = stablehlo.broadcast_in_dim %b{i}, dims = [1] : ({tensor(after)}) -> {y}",
                f"%s{i} = stablehlo.add %d{i}, %c{i} : {y}",
                f"%t{i} = stablehlo.tanh %s{i} : {y}",
            ]
            last = f"%t{i}"
        results = ", ".join([last, *(f"%r{i}" for i in range(1, self.inputs))])
        types = ", ".join([y, *[given] * (self.inputs - 1)])
        head = f"func.func @main({', '.join(arguments)}) -> ({types}) {{"
        return "\n".join([head, *lines, f"return {results} : {types}", "}", ""])

    def write(self, folder: Path, seed: int = 0) -> Path:
        """As bench/folder.py describes, with no expected results. Returns the folder."""
        random = np.random.default_rng(seed)

        def draw(*shape: int) -> Tensor:
            return random.standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5)

        weights = {f"w{i}": draw(*shape) for i, shape in enumerate(self.shapes())}
        weights |= {f"b{i}": draw(shape[1]) for i, shape in enumerate(self.shapes())}
        save_file(weights, folder / WEIGHTS)
        save_arrays(folder, "input", (draw(self.batch, self.width) for _ in range(self.inputs)))
        (folder / "model.mlir").write_text(self.text())
        return folder

    def write_onnx(self, written: Path, folder: Path) -> Path:
        """With the weights of the folder that `write` has written. Returns the file."""
        nodes = [helper.make_node("Neg", [f"x{i}"], [f"r{i}"]) for i in range(1, self.inputs)]
        last = "x0"
        for i in range(self.layers):
            nodes.append(helper.make_node("Gemm", [last, f"w{i}", f"b{i}"], [f"s{i}"]))
            nodes.append(helper.make_node("Tanh", [f"s{i}"], [last := f"t{i}"]))
        f32, shape = onnx.TensorProto.FLOAT, (self.batch, self.width)
        inputs = [helper.make_tensor_value_info(f"x{i}", f32, shape) for i in range(self.inputs)]
        names = [last, *(f"r{i}" for i in range(1, self.inputs))]
        results = [helper.make_tensor_value_info(name, f32, None) for name in names]
        weights = [numpy_helper.from_array(w, name) for name, w in load_weights(written).items()]
        graph = helper.make_graph(nodes, "network", inputs, results, weights)
        path = folder / "model.onnx"
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path)
        return path
