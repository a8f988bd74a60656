"""A network with one size that can grow, written at once for ONNX and for JAX."""

import dataclasses
import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax import ShapeDtypeStruct
from onnx import helper, numpy_helper

from bench.folder import Tensor

N = -1  # in the shape of an input, the size that grows
GROWTH = 10
MOST_ELEMENTS = 5_000_000
OPSET = 21

Spelling = Callable[..., Any]
Draw = Callable[[np.random.Generator, tuple[int, ...]], Any]


class UnfitError(Exception):
    """The layer does not apply to this value."""


def require(condition: object) -> None:
    if not condition:
        raise UnfitError


@dataclasses.dataclass(eq=False)
class Value:
    shape: tuple[int, ...]
    grown: tuple[int, ...]  # its shape in the larger case
    dtype: Any

    @property
    def rank(self) -> int:
        return len(self.shape)

    def grows(self, axis: int) -> bool:
        return self.shape[axis] != self.grown[axis]

    def fixed(self, axis: int) -> int:
        """The size of an axis that weights run along, which therefore cannot grow."""
        require(not self.grows(axis))
        return self.shape[axis]


@dataclasses.dataclass
class Layer:
    description: str
    in_jax: Spelling | None  # of the operands
    in_onnx: Spelling | None  # of an OnnxWriter and the operands' names
    operands: Sequence[Value]
    result: Value


class OnnxWriter:
    """`writer.Add(a, b)` adds a node. An operand that is not a name becomes an initializer."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def name_of(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand, np.float32 if type(operand) is float else None)
        self.initializers.append(numpy_helper.from_array(array, f"w{len(self.initializers)}"))
        return str(self.initializers[-1].name)

    def __getattr__(self, op: str) -> Spelling:
        def add(*operands: Any, outputs: int = 1, **attributes: Any) -> Any:
            names = [f"v{len(self.nodes)}_{number}" for number in range(outputs)]
            self.nodes.append(
                helper.make_node(op, map(self.name_of, operands), names, **attributes)
            )
            return names[0] if outputs == 1 else names

        return add


def type_code(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def normal(numbers: np.random.Generator, shape: tuple[int, ...]) -> Any:
    return numbers.standard_normal(shape, np.float32)


class Network(random.Random):
    """Its result is that of its last layer."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.size = 0  # of N, in the smaller case
        self.inputs: dict[Value, tuple[Sequence[int], Draw]] = {}
        self.weights: dict[Value, Tensor] = {}
        self.layers: list[Layer] = []
        # A rounding that falls the other way may change an element altogether, as in an argmax.
        self.jumps = False

    def input(self, dims: Sequence[int], dtype: Any = np.float32, draw: Draw = normal) -> Value:
        value = Value(self.sized(dims, 1), self.sized(dims, GROWTH), np.dtype(dtype))
        require(math.prod(value.grown) <= MOST_ELEMENTS)
        self.inputs[value] = (dims, draw)
        return value

    def indices(self, dims: Sequence[int], bound: int) -> Value:
        return self.input(dims, np.int32, lambda numbers, shape: numbers.integers(0, bound, shape))

    def sized(self, dims: Sequence[int], factor: Any) -> tuple[int, ...]:
        return tuple(self.size * factor if size == N else size for size in dims)

    def dims(self, value: Value) -> list[int]:
        """Its shape as an input would state it."""
        dims = [N if value.grows(axis) else size for axis, size in enumerate(value.shape)]
        require((self.sized(dims, 1), self.sized(dims, GROWTH)) == (value.shape, value.grown))
        return dims

    def weight(self, shape: Sequence[int], dtype: Any, terms: int = 1) -> Value:
        """Scaled so that a sum of `terms` products is near 1."""
        require(math.prod(shape) <= MOST_ELEMENTS)
        return self.constant((normal(self.numbers, tuple(shape)) / terms**0.5).astype(dtype))

    def constant(self, array: Tensor) -> Value:
        value = Value(array.shape, array.shape, array.dtype)
        self.weights[value] = array
        return value

    def add(
        self, description: str, in_jax: Spelling | None, in_onnx: Spelling | None, *operands: Value
    ) -> Value:
        """With no spelling in JAX, the result's shape is unknown, and no layer may follow."""
        result = Value((), (), np.dtype(np.float32))
        if in_jax:
            small = jax.eval_shape(in_jax, *(ShapeDtypeStruct(v.shape, v.dtype) for v in operands))
            large = jax.eval_shape(in_jax, *(ShapeDtypeStruct(v.grown, v.dtype) for v in operands))
            result = Value(small.shape, large.shape, small.dtype)
            require(small.size > 0 and large.size <= MOST_ELEMENTS)
        self.layers.append(Layer(description, in_jax, in_onnx, operands, result))
        return result

    def describe(self) -> str:
        first, (dims, _) = next(iter(self.inputs.items()))
        sizes = ",".join(f"N={self.size}" if size == N else str(size) for size in dims)
        return "; ".join([f"{first.dtype}[{sizes}]", *(layer.description for layer in self.layers)])

    def arrays(self, factor: int) -> list[Tensor]:
        numbers = np.random.default_rng(factor)
        return [
            np.asarray(draw(numbers, self.sized(dims, factor))).astype(value.dtype)
            for value, (dims, draw) in self.inputs.items()
        ]

    def onnx_model(self, factor: int | None) -> bytes:
        """With no factor, N is dynamic."""
        writer = OnnxWriter()
        names = {value: f"x{number}" for number, value in enumerate(self.inputs)}
        inputs = [
            helper.make_tensor_value_info(
                names[value],
                type_code(value.dtype),
                self.sized(dims, factor) if factor else ["n" if d == N else d for d in dims],
            )
            for value, (dims, _) in self.inputs.items()
        ]
        names |= {value: writer.name_of(array) for value, array in self.weights.items()}
        for layer in self.layers:
            assert layer.in_onnx
            last = names[layer.result] = layer.in_onnx(writer, *map(names.get, layer.operands))
        results = [onnx.ValueInfoProto(name=n) for n in ([last] if isinstance(last, str) else last)]
        graph = helper.make_graph(writer.nodes, "hunt", inputs, results, writer.initializers)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return bytes(onnx.shape_inference.infer_shapes(model).SerializeToString())

    def params(self) -> dict[str, Tensor]:
        return {f"w{number:03}": array for number, array in enumerate(self.weights.values())}

    def jax_module(self, factor: int | None) -> str:
        """With no factor, N is symbolic."""

        def apply(params: dict[str, Any], *inputs: Any) -> Any:
            known = dict(
                zip([*self.weights, *self.inputs], [*params.values(), *inputs], strict=True)
            )
            for layer in self.layers:
                assert layer.in_jax
                known[layer.result] = layer.in_jax(*map(known.get, layer.operands))
            return known[self.layers[-1].result]

        [symbol] = jax.export.symbolic_shape("n", constraints=[f"n >= {self.size}"])
        size = self.size * factor if factor else symbol
        types = [
            ShapeDtypeStruct([size if d == N else d for d in dims], value.dtype)
            for value, (dims, _) in self.inputs.items()
        ]
        function = jax.jit(apply, keep_unused=True)
        if factor:
            return str(function.lower(self.params(), *types).as_text(debug_info=True))
        return str(jax.export.export(function)(self.params(), *types).mlir_module())


Maker = Callable[[Network, Value], Value]
MAKERS: dict[Maker, int] = {}


def maker(weight: int = 1, kinds: str = "f") -> Callable[[Maker], Maker]:
    """Registers a layer for values of these numpy kinds, with how often it is drawn."""

    def register(function: Maker) -> Maker:
        def checked(net: Network, x: Value) -> Value:
            require(x.rank > 0 and x.dtype.kind in kinds)
            return function(net, x)

        MAKERS[checked] = weight
        return checked

    return register
