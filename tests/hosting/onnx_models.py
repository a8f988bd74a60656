"""Small ONNX models to host."""

import tempfile

import onnx
from harness import TARGET

# It multiplies each token's row of a table by `gain`, and fails on a token past the table.
EMBED = """(int64[n, length] ids, float gain) => (float[n, length, 2] y, float[n] total) {{
    table = Constant<value = float[{rows}, 2] {{{table}}}>()
    axes = Constant<value = int64[2] {{1, 2}}>()
    found = Gather(table, ids)
    y = Mul(found, gain)
    total = ReduceSum<keepdims = 0>(y, axes)
}}"""
CENTER = """(float[n, 2] x) => (float[n, 2] y) {
    axes = Constant<value = int64[1] {0}>()
    mean = ReduceMean(x, axes)
    y = Sub(x, mean)
}"""
# Its rows lie along other axes than the first, and one result is the same for all.
TURNED = """(float[3, n] x) => (float[3, n] y, float[m] flat, float[2] fixed) {
    axis = Constant<value = int64 {0}>()
    y = CumSum(x, axis)
    turned = Transpose(x)
    any = Constant<value = int64[1] {-1}>()
    flat = Reshape(turned, any)
    fixed = Constant<value = float[2] {7, 8}>()
}"""
# It keeps the device busy for as many steps as it is told.
SPIN = """(int64 steps) => (float y) {
    start = Constant<value = float {1}>()
    y = Loop(steps, "", start) <body = turn (int64 i, bool go, float x) => (bool on, float z) {
        on = Identity(go)
        z = Cos(x)
    }>
}"""


def embed(offset=0, rows=10):
    """Token t has the row [t + offset, -t]."""
    return EMBED.format(rows=rows, table=", ".join(f"{t + offset}, {-t}" for t in range(rows)))


def save(folder, text):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {text}')
    with tempfile.NamedTemporaryFile(suffix=".onnx", dir=folder, delete=False) as file:
        file.write(model.SerializeToString())
    return file.name


def submit(machine, name, text, *flags):
    path = save(machine.site.folder, text)
    return machine.json("submit", path, f"--name={name}", TARGET, *flags)["build"]
