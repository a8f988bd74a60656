"""Attributes and opsets that croft would misread are refused by name."""

import collections
import json
import re

import cases
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

Type = onnx.AttributeProto
SAMPLES = {
    Type.FLOAT: 1.0,
    Type.INT: 1,
    Type.STRING: "a",
    Type.TENSOR: onnx.helper.make_tensor("", onnx.TensorProto.FLOAT, [1], [1]),
    Type.GRAPH: onnx.GraphProto(),
    Type.FLOATS: [1.0],
    Type.INTS: [1],
    Type.STRINGS: ["a"],
    Type.SPARSE_TENSOR: onnx.SparseTensorProto(),
    Type.TYPE_PROTO: onnx.TypeProto(),
}


def known_schemas(croft):
    """For each op that croft lists: its domain, its name, and its attributes by opset."""
    versions = collections.defaultdict(dict)
    for schema in [*get_all_operator_schema(), *onnx.defs.get_all_schemas_with_history()]:
        types = {name: int(attribute.type) for name, attribute in schema.attributes.items()}
        versions[schema.domain or "ai.onnx", schema.name][schema.since_version] = types
    for group in json.loads(croft("ops", "--json")):
        for op in group["ops"] if group["format"] == "ONNX" else []:
            found = sorted(versions[group["name"], op["name"]].items())
            yield (
                group["name"],
                op["name"],
                {v: t for v, t in found if v >= op.get("since_opset", 0)},
            )


def test_each_op_has_the_attributes_of_its_schemas(croft, tmp_path):
    def complaint(domain, op, opset, types):
        """A node with 20 inputs, all left out or too many, fails after its attributes pass."""
        values = {name: SAMPLES[kind] for name, kind in types.items()}
        node = onnx.helper.make_node(op, [""] * 19 + ["x"], ["y"], domain=domain, **values)
        model = cases.parse("(float[1] x) => (y) {}").model()
        model.graph.node.append(node)
        del model.opset_import[:]
        model.opset_import.add(domain=domain, version=opset)
        onnx.save(model, tmp_path / "model.onnx")
        message = croft.attempt("check", tmp_path / "model.onnx").stderr
        return "".join(re.findall(r"attribute \"?(\w+)", message))

    for domain, op, versions in known_schemas(croft):
        every = {name: kind for types in versions.values() for name, kind in types.items()}
        before = None
        for opset, types in versions.items():
            if types == before or op in ("Loop", "Scan"):
                continue
            before = types
            assert complaint(domain, op, opset, types) == "", (op, opset)
            for name in every.keys() - types.keys():
                assert complaint(domain, op, opset, types | {name: every[name]}) == name, op


@pytest.mark.parametrize(
    ("opset", "nodes", "message"),
    [
        (21, "y = Softmax<temperature = 2.0>(x)", 'unknown attribute "temperature"'),
        (21, "y = Relu<alpha = 0.5>(x)", 'unknown attribute "alpha"'),
        (21, 'y = com.microsoft.Gelu<approximate = "tanh">(x)', 'unknown attribute "approximate"'),
        (21, "y = Softmax<axis = 1.0>(x)", "axis is a float, but must be an integer"),
        (21, "y = LeakyRelu<alpha = 1>(x)", "alpha is an integer, but must be a float"),
        (21, "y = Transpose<perm = 1>(x)", "perm is an integer, but must be a list of integers"),
        (21, "y = Softmax<axis: ints = []>(x)", "axis is a list of integers"),
        (21, "y = Softmax<axis = 0, axis = 1>(x)", "axis is given twice"),
        (21, "y = Softmax<axis: int = @outer>(x)", "axis has a ref_attr_name"),
        (21, "y = ReduceMax<keepdims = 2>(x)", "keepdims is 2, but must be 0 or 1"),
        (18, "y = ReduceMean<axes = [0]>(x)", "up to opset 17, but the model uses opset 18"),
        (13, "y = Shape<start = 1>(x)", "from opset 15, but the model uses opset 13"),
        (11, "i = Shape(x) y = ReduceSum<axes = [0]>(x, i)", "axes and input 1 cannot both"),
        (21, "y = Concat(x, x)", "axis is missing"),
        (21, "y = Constant<value_int = 1, value_float = 2.0>()", "more than one of"),
        (21, "y = Conv<kernel_shape = [2]>(x, x)", "has size 2 where the weights have 4"),
        (21, 'y = Conv<auto_pad = "VALID", pads = [1, 1]>(x, x)', "pads and auto_pad"),
        (21, "y, z = Split<axis = 2, num_outputs = 4>(x)", "num_outputs must be the number"),
        (21, "i = Shape(x) y = ReverseSequence<batch_axis = 0>(x, i)", "batch_axis and time_axis"),
        (21, "y = RNN<hidden_size = 3>(x, x, x)", "is 3, but the weights have a hidden size of 4"),
        (21, 'y = LSTM<activations = ["Relu"]>(x, x, x)', "activations must have 3 entries"),
        (8, "y = MeanVarianceNormalization<across_channels = 1>(x)", "across_channels"),
        (30, "y = Relu(x)", "opset 30 of ai.onnx: export the model with opset 29"),
    ],
)
def test_a_fault_is_named(croft, tmp_path, opset, nodes, message):
    case = cases.parse(f"opset: {opset}\n(float[1,1,4] x) => (y) {{ {nodes} }}")
    assert message in croft.refusal("check", case.save(tmp_path))


@pytest.mark.parametrize(
    ("opset", "node", "message"),
    [
        ('"": 21', "LeakyRelu<alpha: float = @slope>(a)", "alpha is an integer"),
        ('"": 30', "Relu(a)", "opset 30 of ai.onnx"),
        ('"com.microsoft": 2', "com.microsoft.Gelu(a)", "opset 2 of com.microsoft"),
    ],
)
def test_a_function_is_checked_too(croft, tmp_path, opset, node, message):
    text = f"""(float[2] x) => (y) {{ y = local.f<slope = 1>(x) }}
    <domain: "local", opset_import: [{opset}]> f <slope> (a) => (b) {{ b = {node} }}"""
    assert message in croft.refusal("check", cases.parse(text).save(tmp_path))


def test_an_attribute_with_no_stated_type_is_known_by_its_value(croft, tmp_path):
    """A farm's sources may have no types."""

    def save(alpha):
        model = cases.parse(f"(float[2] x) => (y) {{ y = LeakyRelu<alpha = {alpha}>(x) }}").model()
        model.graph.node[0].attribute[0].ClearField("type")
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    assert croft("run", save(0.5), "--input=2xf32=-4,4").endswith("2xf32=-2 4\n")
    assert "alpha is an integer" in croft.refusal("check", save(1))


def test_a_hamming_window_takes_its_coefficients(croft, tmp_path):
    text = "opset: 29\n() => (y) <int64 n = {2}> { y = HammingWindow<alpha = 3.0, beta = 1.0>(n) }"
    assert croft("run", cases.parse(text).save(tmp_path)).endswith("2xf32=2 4\n")
