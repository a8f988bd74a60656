"""A random ONNX graph, built node by node, with ONNX Runtime's result for each value.

Beside each result go copies from runs that were shaken: the inputs and outputs of every node that
rounds were moved by a little more than rounding does. How far those copies spread tells how far a
right result may lie, however ill-conditioned the graph is. Exact results do not spread.
"""

import dataclasses
import math
import random

import cases
import numpy as np
import onnx
from onnx import helper

COPIES = 6  # in pairs that are shaken opposite ways
SHAKE = {np.float32: 2.0**-18, np.float16: 2.0**-11}

# What a float tensor may hold: small numbers; also outliers; also infinities; also NaN.
TAME, FINITE, ORDERED, ANY = range(4)
# How a node computes: exactly; with relative errors; with absolute errors near 0 as well; with
# errors in proportion to the largest element of its first input or output.
EXACT, ROUNDS, APPROXIMATES, BLENDS = range(4)


class DiscardError(Exception):
    """The node is of no use: ONNX Runtime has no kernel for it, or its result is too large."""


class RefusedError(Exception):
    """ONNX Runtime fails on the graph's last node."""


@dataclasses.dataclass(eq=False)
class Value:
    name: str
    array: np.ndarray
    copies: list
    # A parameter, such as Resize's scales, is neither shaken nor converted to f16.
    is_parameter: bool = False

    shape = property(lambda self: list(self.array.shape))
    rank = property(lambda self: self.array.ndim)
    dtype = property(lambda self: self.array.dtype)

    def typed(self, real):
        follows = self.dtype == np.float32 and not self.is_parameter
        return self.array.astype(real) if follows else self.array

    def is_exact(self):
        return all(copy.tobytes() == self.array.tobytes() for copy in self.copies)

    def level(self):
        sizes = np.abs(np.array([self.array, *self.copies], np.float64))
        if np.isnan(sizes).any():
            return ANY
        most = sizes.max(initial=0)
        return TAME if most <= 1000 else FINITE if most < math.inf else ORDERED


def type_code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph(random.Random):
    """It is computed in f32. If `real` is f16, it also has a twin of that type."""

    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.real = np.float16 if self.chance(0.2) else np.float32
        self.opset = self.choice([11, 12, 13, 14, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 28])
        self.dynamic_share = self.choice([0, 0.3, 0.7, 1])
        self.nodes, self.values, self.weights, self.inputs = [], [], [], {}
        self.count = 0
        self.most_elements = 6000

    def chance(self, share):
        return int(self.random() < share)

    def flag(self):
        return self.randrange(2)

    def size(self, least=0):
        sizes = [0, 1, 2, 3, 4, 5, 7, 8, 16, 19, 33, 70]
        return max(least, self.choices(sizes, [2, 12, 12, 12, 10, 6, 4, 5, 3, 2, 2, 1])[0])

    def shape(self, rank, least=0):
        while math.prod(shape := [self.size(least) for _ in range(rank)]) > self.most_elements / 4:
            pass
        return shape

    def axis(self, rank):
        return self.randrange(-rank, rank)

    def axes(self, rank, least=1):
        chosen = self.sample(range(rank), self.randint(min(least, rank), rank))
        return [axis - rank * self.flag() for axis in chosen]

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def draw(self, shape, dtype, level):
        dtype = np.dtype(dtype)
        if math.prod(shape) > self.most_elements:
            raise DiscardError
        if dtype.kind == "b":
            return np.asarray(self.numbers.random(shape) < self.choice([0.1, 0.5, 0.9]))
        if dtype.kind != "f":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            if dtype.itemsize > 1 and (level == TAME or self.chance(0.8)):
                low, high = max(low, -9), 9
            return np.asarray(self.numbers.integers(low, high, shape, dtype, endpoint=True))
        array = np.asarray(self.numbers.normal(0, self.choice([0.3, 1, 1, 4]), shape))
        if self.chance(0.2):
            array = np.asarray(np.round(array * 2) / 2)  # ties, and zeros of both signs
        large = [300, -900, 4e4, -6e4] if self.real == np.float16 else [300, 1e6, -1e9, -3e30]
        special = [[30, -90], large, [np.inf, -np.inf], [np.nan]][self.randint(0, level)]
        for _ in range(self.choice([0, 0, 1, 2]) if array.size else 0):
            array.flat[self.randrange(array.size)] = self.choice(special)
        return array.astype(self.real if dtype == np.float32 else dtype).astype(dtype)

    def weight(self, array, dtype=None, is_parameter=False):
        array = np.asarray(array, dtype)
        if array.dtype == np.float32 and not is_parameter:
            array = array.astype(self.real).astype(np.float32)
        self.weights.append(Value(self.name(), array, [array] * COPIES, is_parameter))
        return self.weights[-1]

    def input(self, array, dtype=None, is_parameter=False, static=False):
        """Axes of one size mostly share a name, and so do some that differ."""
        self.weight(array, dtype, is_parameter)
        value = self.weights.pop()
        self.inputs[value] = [
            self.choice([f"n{size}", f"n{size}", self.name(), None, "any"])
            if not static and self.chance(self.dynamic_share)
            else size
            for size in value.shape
        ]
        return value

    def given(self, array, dtype=np.int64):
        """A parameter that is mostly a constant, and sometimes known only at the call."""
        if self.chance(0.3):
            return self.input(array, dtype, is_parameter=True, static=True)
        return self.weight(array, dtype, is_parameter=True)

    def either(self, array, dtype=None):
        return (self.input if self.flag() else self.weight)(array, dtype)

    def fresh(self, shape, dtype=np.float32, level=TAME):
        return self.either(self.draw(shape, dtype, level))

    def find(self, fits):
        """Mostly the newest value that fits, so that chains form."""
        found = [value for value in self.values if fits(value)]
        if found and self.chance(0.9):
            return found[-1] if self.chance(0.7) else self.choice(found)
        return None

    def pick(self, ranks=range(5), types="f", level=ANY, exact=False, least=0):
        """`types` has numpy's letters. No size is below `least`."""
        ranks = [ranks] if isinstance(ranks, int) else ranks
        types = types.replace("d", "") if self.real == np.float16 else types
        value = self.find(
            lambda value: (
                value.rank in ranks
                and any(value.dtype == np.dtype(letter) for letter in types)
                and min(value.shape, default=least) >= least
                and value.level() <= level
                and (not exact or value.is_exact())
            )
        )
        if not value:
            dtype = types[0] if self.chance(0.6) else self.choice(types)
            value = self.input(self.draw(self.shape(self.choice(ranks), least), dtype, level))
            self.values.append(value)
        return value

    def like(self, shape, dtype=np.float32, level=TAME, exact=False):
        return self.find(
            lambda value: (
                (value.shape, value.dtype) == (list(shape), dtype)
                and value.level() <= level
                and (not exact or value.is_exact())
                and self.chance(0.7)
            )
        ) or self.fresh(shape, dtype, level)

    def narrowed(self, shape):
        """A shape that stretches to this one."""
        return [1 if self.chance(0.25) else size for size in shape[self.choice([0, 0, 1, 2, 9]) :]]

    def partner(self, value, dtype=None, level=ANY, exact=False):
        """One that broadcasts with the value, or now and then one that does not."""
        shape = [self.size() if size == 1 and self.chance(0.2) else size for size in value.shape]
        shape = self.narrowed(shape)
        if shape and self.chance(0.02):
            shape[self.randrange(len(shape))] += 1
        return self.like(shape, dtype or value.dtype, level, exact)

    def indices(self, shape, size, dtype=np.int64, wild=0.15):
        """Into an axis of `size`, or now and then one that lies outside it."""
        array = np.asarray(self.numbers.integers(-size * self.flag(), max(size, 1), shape), dtype)
        if array.size and self.chance(wild):
            far = [size, -size - 1, size + 7, np.iinfo(dtype).max, np.iinfo(dtype).min]
            far += [2**32, 1 - 2**32] if dtype == np.int64 else []
            array.flat[self.randrange(array.size)] = self.choice(far)
        return self.either(array)

    def shaken(self, copies, absolute=0.0):
        """A zero takes either sign, which ONNX leaves open, and what is lost in noise may be 0."""
        if copies[0].dtype.kind != "f":
            return copies
        shape = (COPIES // 2, *copies[0].shape)
        moves = self.numbers.uniform(0.5, 1, shape) * self.numbers.choice([-1, 1], shape)
        moves = np.concatenate([moves, -moves]) * SHAKE[self.real]
        floor = absolute + (2.0**-14 if self.real == np.float16 else 2.0**-108) * (absolute > 0)
        copies = np.array(copies)
        moves *= np.abs(copies.astype(np.float64)) + floor
        moved = np.where(np.isinf(copies), copies, np.where(copies == 0, moves, copies + moves))
        moved[0] = np.where(np.abs(copies[0]) < np.abs(moves[0]), 0, moved[0])
        return [np.asarray(copy, copies.dtype) for copy in moved]

    def op(
        self, op, *inputs, outputs=1, kind=EXACT, captures=(), still=(), invalid=False, **attributes
    ):
        """An input or attribute of None is left out. An attribute may be a function of the type.

        `captures` are the values that its subgraphs read, and `still` those not to be shaken.
        An `invalid` node is an error by the specification, whatever ONNX Runtime makes of it.
        """
        record = (op, inputs, [self.name() for _ in range(outputs)], attributes, captures)
        used = list(dict.fromkeys(value for value in (*inputs, *captures) if value))
        try:
            if self.real == np.float16:
                self.session(record, used, np.float16)
            session = self.session(record, used, np.float32)
            arrays = session.run(None, {value.name: value.array for value in used})
        except Exception as error:
            if any(text in str(error) for text in ("NOT_IMPL", "No Op reg", "Type Error")):
                raise DiscardError from error
            if "Runtime" not in str(error):
                raise
            self.nodes.append(record)
            raise RefusedError(f"{op}: {error}") from error
        if invalid:
            self.nodes.append(record)
            raise RefusedError(f"{op} is invalid")
        if any(array.size > self.most_elements or array.ndim > 6 for array in arrays):
            raise DiscardError
        shakes = kind != EXACT and self.real == np.float32
        feeds = {
            value.name: self.shaken(value.copies)
            if shakes and not value.is_parameter and value not in still
            else value.copies
            for value in used
        }
        runs = [session.run(None, {k: v[i] for k, v in feeds.items()}) for i in range(COPIES)]
        floor = {EXACT: 0, ROUNDS: 1e-40}.get(kind, 0.25 if shakes else 2.0**-9)
        if kind == BLENDS and shakes:
            floor += 4 * max(
                float(np.abs(a[np.isfinite(a)]).max(initial=0))
                for a in (inputs[0].array, arrays[0])
            )
        results = []
        for name, array, *copies in zip(record[2], arrays, *runs, strict=True):
            results.append(Value(name, array, self.shaken(copies, floor) if floor else copies))
        self.nodes.append(record)
        self.values += results
        return results[0] if outputs == 1 else results

    def forget(self):
        """Takes back the last node."""
        names = self.nodes.pop()[2]
        self.values = [value for value in self.values if value.name not in names]
        raise DiscardError

    def session(self, record, used, real):
        """For one node. Most sizes are dynamic, so that it is the kernel that checks them."""
        ports = [
            helper.make_tensor_value_info(
                v.name,
                type_code(v.typed(real).dtype),
                v.shape if v.rank == 1 or v in self.weights else [None] * v.rank,
            )
            for v in used
        ]
        return cases.onnx_runtime(self.wrap([self.node(record, real)], ports, record[2]))

    @staticmethod
    def node(record, real):
        op, inputs, outputs, attributes, _ = record
        domain, _, op = op.rpartition(".")
        attributes = {k: v(real) if callable(v) else v for k, v in attributes.items()}
        names = [value.name if value else "" for value in inputs]
        while names and not names[-1]:
            names.pop()
        return helper.make_node(op, names, outputs, domain=domain, **attributes)

    def wrap(self, nodes, ports, outputs, weights=()):
        outputs = [onnx.ValueInfoProto(name=name) for name in outputs]
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(nodes, "random", ports, outputs, weights)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def used(self):
        return {value.name for node in self.nodes for value in (*node[1], *node[4]) if value}

    def model(self, outputs, real):
        """Returns it with its feed."""
        used = self.used()
        feed = {value.name: value.typed(real) for value in self.inputs if value.name in used}
        ports = [
            helper.make_tensor_value_info(value.name, type_code(feed[value.name].dtype), dims)
            for value, dims in self.inputs.items()
            if value.name in used
        ]
        weights = [
            onnx.numpy_helper.from_array(v.typed(real), v.name)
            for v in self.weights
            if v.name in used
        ]
        nodes = [self.node(record, real) for record in self.nodes]
        return self.wrap(nodes, ports, outputs, weights), feed
