"""What croft makes of whole files: their faults, their data, their sizes and their plans."""

import json
import re

import cases
import numpy as np
import onnx
import pytest
from croft_command import CPU

LAYER = """(float[batch,32] x, float[32,32] w_a) => (y) { y = MatMul(x, w_a) }"""


def save(folder, text, change=None, **options):
    model = cases.parse(text).model()
    if change:
        change(model)
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


def save_with_data(folder, location="model.onnx.data"):
    path = save(folder, LAYER, save_as_external_data=True, location="model.onnx.data")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    return path


def check_layer(croft, model, *flags, batch=3):
    x = np.linspace(-1, 1, batch * 32, dtype=np.float32).reshape(batch, 32)
    weights = onnx.numpy_helper.to_array(cases.parse(LAYER).model().graph.initializer[0])
    np.testing.assert_allclose(croft.run(model, {"x": x}, *flags)[0], x @ weights, atol=1e-4)


def test_external_data_is_submitted_and_one_build_takes_any_batch(croft, tmp_path):
    path = save_with_data(tmp_path / "with space")
    croft("submit", path, "--name=layer", CPU)
    path.with_name("model.onnx.data").unlink()
    for batch in (1, 5):
        check_layer(croft, "layer", batch=batch)


def test_links_into_one_folder_work_as_in_the_hub_cache(croft, tmp_path):
    save_with_data(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "model.onnx.data"):
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}")
    check_layer(croft, tmp_path / "snapshot/model.onnx", "--device=reference")


@pytest.mark.parametrize("location", ["../outside", "sub/../../outside", "link", "{}/outside"])
def test_data_outside_the_folder_is_refused(croft, tmp_path, location):
    path = save_with_data(tmp_path / "model", location.format(tmp_path))
    path.with_name("model.onnx.data").rename(tmp_path / "outside")
    path.with_name("link").symlink_to("../outside")
    assert "leaves the model's folder" in croft.refusal("check", path)


def test_faults_of_external_data_are_named(croft, tmp_path):
    path = save_with_data(tmp_path)
    data = path.with_name("model.onnx.data")
    data.write_bytes(data.read_bytes()[:100])
    assert re.search('"w_a".*truncated.*has 100 bytes', croft.refusal("check", path))
    data.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS pointer" in croft.refusal("check", path)
    data.unlink()
    assert re.search('missing: "model.onnx.data"', croft.refusal("check", path))


def test_files_that_are_not_whole_models_are_named(croft, tmp_path):
    path = save(tmp_path, LAYER)
    whole = path.read_bytes()
    for contents, message in [
        *((whole[:size], "truncated") for size in (1, 2, 40, len(whole) // 2, len(whole) - 1)),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "web page"),
        (b"", "empty"),
    ]:
        path.write_bytes(contents)
        assert message in croft.refusal("check", path)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("[first] a = Add(x, y) [second] y = Relu(a)", r'node "second" \(Relu\): .* a cycle'),
        ("[n] y = Relu(z)", 'node "n" .*: "z" is not defined'),
        ("y = Relu(x) y = Neg(x)", '"y" is also the output of another node'),
        ("[n] y = MatMul(x, x)", r'node "n" \(MatMul\): .* 3 and 2\n  input 0 "x": 2x3xf32'),
        ("[n] y = Softmax<axis = 2>(x)", "axis 2 is out of range for a tensor of rank 2"),
        ("i = Shape(x) [n] y = Add(x, i)", "input 1 has dtype i64, but must be f32"),
        ("y = Cast<to = 8>(x)", "unsupported dtype string"),
    ],
)
def test_a_fault_names_its_node(croft, tmp_path, nodes, message):
    path = save(tmp_path, f"(float[2,3] x) => (y) {{ {nodes} }}")
    assert re.search(f"model.onnx: error: .*{message}", croft.refusal("check", path))


def test_one_message_lists_every_unsupported_op(croft, tmp_path):
    text = """(bool c, float[2] x) => (y) {
      [one] a = local.Odd(x)
      [two] b = local.Odd(a)
      y = If(c) <then_branch = t () => (u) { [three] u = ImageDecoder(b) },
                 else_branch = e () => (v) { v = Neg(b) }>
    }"""
    message = croft.refusal("check", save(tmp_path, text))
    assert 'local.Odd: 2 uses, such as node "one"' in message
    assert 'ImageDecoder: 1 use, in node "three"' in message


def test_the_first_element_of_an_axis_stretches_in_a_model_from_torch_export(croft, tmp_path):
    """That exporter writes the indices of a max pool this way."""
    text = """(float[n] x) => (y) <int64[1] zero = {0}, int64[1] one = {1}> {
      first = Slice(x, zero, one)
      y = Sub(x, first)
    }"""
    key = "pkg.torch.export.ExportedProgram.graph_signature"
    path = save(tmp_path, text, lambda model: model.graph.metadata_props.add(key=key))
    assert croft("run", path, "--input=3xf32=5,7,4").endswith("3xf32=0 2 -1\n")


def test_torch_exports_spelling_of_a_strided_size_is_seen_through(croft, tmp_path):
    text = """(float[n] x) => (y, q)
    <int64 one = {1}, int64 four = {4}, int64[1] start = {0}, int64[1] end = {9999999999},
     int64[1] step = {4}> {
      n = Size(x)  m = Sub(n, one)  q = Div(m, four)  count = Add(q, one)
      part = Slice(x, start, end, start, step)  shape = Unsqueeze(count, start)
      ones = ConstantOfShape<value = float[1] {1}>(shape)  y = Concat<axis = 0>(part, ones)
    }"""
    key = "pkg.torch.export.ExportedProgram.graph_signature"
    path = save(tmp_path, text, lambda model: model.graph.metadata_props.add(key=key))
    for n, (size, quotient) in {0: (1, 0), 1: (2, 0), 4: (2, 0), 9: (6, 2)}.items():
        y, q = croft.run(path, {"x": np.zeros(n, np.float32)}, results=2)
        assert (y.size, q) == (size, quotient)
    assert "f32[((n0 + 3) / 4) * 2]" in croft("dump", path, "--after=import")


def test_elements_of_different_sizes_are_not_stacked(croft, tmp_path):
    text = """(float[n] x) => (y) <int64 two = {2}> {
      parts = SplitToSequence(x, two)
      [stack] y = ConcatFromSequence<axis = 0, new_axis = 1>(parts)
    }"""
    message = croft.refusal("run", save(tmp_path, text), "--input=3xf32=1,2,3")
    assert re.search('"stack".*differ in shape', message)


def test_a_model_has_one_function_called_main(croft, tmp_path):
    assert croft("check", save(tmp_path, LAYER)).startswith("function main\n")


def test_weights_that_are_not_aligned_in_their_file_are_read(croft, tmp_path):
    identity = np.eye(32, dtype=np.float32)
    for name in ("g", "gg"):
        path = save(tmp_path, LAYER, lambda model, name=name: setattr(model.graph, "name", name))
        weights = onnx.numpy_helper.to_array(onnx.load(path).graph.initializer[0])
        assert (croft.run(path, {"x": identity}, "--device=reference")[0] == weights).all()


def test_a_check_within_a_loop_names_the_loop(croft, tmp_path):
    text = """(float[n] start, float[t,m] x) => (y) {
      [scan] y = Scan(start, x) <num_scan_inputs = 1,
        body = body (float[?] s, float[?] a) => (float[?] u) { u = Neg(a) }>
    }"""
    message = croft.refusal("run", save(tmp_path, text), "--input=2xf32", "--input=4x3xf32")
    assert re.search('node "scan".* 2 and 3', message)


def test_endless_functions_are_refused(croft, tmp_path):
    text = """(float[2] x) => (y) { y = local.f(x) }
    <domain: "local", opset_import: ["local": 1]> f (a) => (b) { b = local.f(a) }"""
    assert "nest more than" in croft.refusal("check", save(tmp_path, text))


def test_nodes_may_come_in_any_order(croft, tmp_path):
    path = save(tmp_path, "(float[2] x) => (y) { y = Add(a, b) b = Neg(x) a = Mul(b, b) }")
    result = croft.run(path, {"x": np.float32([2, 3])}, "--device=reference")
    assert result[0].tolist() == [2, 6]


def test_sizes_that_do_not_fit_name_the_node_at_run_time(croft, tmp_path):
    text = """(float[n] x, float[m] u, float[4] w_table) => (y, z)
    <int64 zero = {0}, int64 one = {1}> {
      [sum] y = Add(x, u)
      n = Size(x)
      places = Range(zero, n, one)
      [lookup] z = Gather(w_table, places)
    }"""
    run = ("run", save(tmp_path, text), "--device=reference")
    message = croft.refusal(*run, "--input=3xf32", "--input=2xf32")
    assert re.search(r'node "sum" \(Add\): .* size [23] cannot be broadcast to size [23]', message)
    message = croft.refusal(*run, "--input=5xf32", "--input=1xf32")
    assert 'node "lookup" (Gather): index 4 is outside an axis of 4' in message


def test_dim_fixes_an_axis(croft, tmp_path):
    path = save(tmp_path, LAYER)
    for name in ("batch", "x.0"):
        checked = json.loads(croft("check", path, f"--dim={name}=3", "--json"))
        assert checked["functions"][0]["results"] == [{"name": "y", "type": "3x32xf32"}]
    check_layer(croft, path, "--dim=batch=3")
    assert "it has: batch (x.0)" in croft.refusal("check", path, "--dim=length=3")
    assert "batch=1" in croft.refusal("check", path, "--dim=batch", status=2)


def test_names_and_notes_that_croft_does_not_read_change_nothing(croft, tmp_path):
    def annotate(model):
        model.doc_string = "exported today"
        model.graph.node[0].metadata_props.add(key="stack_trace", value="/home/someone/model.py")
        model.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(1, ["lie", 7]))

    submit = ("--name=notes", CPU, "--json")
    croft("submit", save_with_data(tmp_path / "first"), *submit)
    again = json.loads(croft("submit", save(tmp_path / "second", LAYER, annotate), *submit))
    assert (again["compiled"], again["uploaded_bytes"]) == (0, 0)


def test_shape_arithmetic_costs_no_dispatch(croft, tmp_path):
    text = """(float[b,n,4] x) => (y) <int64 one = {1}, int64[1] first = {0}, int64[1] any = {-1}> {
      s = Shape(x)
      n = Gather(s, one)
      n1 = Unsqueeze(n, first)
      wanted = Concat<axis = 0>(n1, any)
      flat = Reshape(x, wanted)
      rank = Shape(wanted)
      ones = ConstantOfShape<value = int64[1] {1}>(rank)
      free = Equal(wanted, any)
      kept = Where(free, ones, wanted)
      wide = Expand(flat, kept)
      y = Relu(wide)
    }"""
    plan = croft("dump", save(tmp_path, text))
    assert len(re.findall(r"\bdispatch\b", plan)) == 1
    assert not re.search(r"\bread\b", plan)


@pytest.mark.parametrize(
    ("weights", "nodes"),
    [
        (
            "uint8[256,8,16] w_q, float[256,8] w_s",
            "y = com.microsoft.MatMulNBits<K = 256, N = 256, block_size = 32>(x, w_q, w_s)",
        ),
        (
            "int4[256,256] w_q, float[8,256] w_s",
            "w = DequantizeLinear<axis = 0, block_size = 32>(w_q, w_s) y = MatMul(x, w)",
        ),
        ("int8[256,256] w_q, float[256] w_s", "w = DequantizeLinear(w_q, w_s) y = MatMul(x, w)"),
        ("float16[256,256] w_q", "w = Cast<to = 1>(w_q) y = MatMul(x, w)"),
    ],
)
def test_narrow_weights_stay_narrow(croft, tmp_path, weights, nodes):
    path = save(tmp_path, f"w_q: 0 7\n(float[n,256] x, {weights}) => (y) {{ {nodes} }}")
    graph = croft("dump", path, "--after=group", "--target=x86-64-v3")
    made = re.findall(r"%\d+: \D+(\d+)\[([\d, ]+)\] = compute", graph)
    prepared = sum(int(bits) // 8 * np.prod(json.loads(f"[{dims}]")) for bits, dims in made)
    assert 0 < prepared < 1.2 * path.stat().st_size


def test_quantised_layers_compute_in_integers_and_share_their_kernels(croft, tmp_path):
    def layers(count):
        nodes = "".join(
            f"""s{i} = Constant<value_float = 0.0{i + 1}>()
                q{i} = QuantizeLinear(x{i}, s{i}, w_z) d{i} = DequantizeLinear(q{i}, s{i}, w_z)
                m{i} = DequantizeLinear(w_{i}, s{i}) x{i + 1} = MatMul(d{i}, m{i}) """
            for i in range(count)
        )
        weights = "".join(f", int8[64,64] w_{i}" for i in range(count))
        text = f"w_z: 9 9\n(float[8,64] x0, uint8 w_z{weights}) => (x{count}) {{ {nodes} }}"
        return save(tmp_path / str(count), text)

    assert re.search(r"i32\(%\d+\[.*\]\) \* i32\(", croft("dump", layers(1), "--after=fuse"))
    submit = ("--name=layers", CPU, "--json")
    croft("submit", layers(3), *submit)
    assert json.loads(croft("submit", layers(6), *submit))["compiled"] == 0


def test_random_numbers_have_their_distributions(croft, tmp_path):
    text = """(float[n] x) => (a, b, c) {
      a = RandomNormalLike<mean = 3.0, scale = 2.0>(x)
      b = RandomUniformLike<low = -1.0, high = 3.0>(x)
      c = Bernoulli(x)
    }"""
    feed = {"x": np.full(100_000, 0.25, np.float32)}
    a, b, c = croft.run(save(tmp_path, text), feed, results=3)
    found = [a.mean(), a.std(), b.min(), b.mean(), b.max(), c.mean(), np.corrcoef(a, b)[0, 1]]
    np.testing.assert_allclose(found, [3, 2, -1, 1, 3, 0.25, 0], atol=0.03)


def test_a_profile_says_which_node_a_kernel_came_from(croft, tmp_path):
    text = "(float[n, 4] x) => (y) { same = Identity(x) [curve] y = Sin(same) }"
    path = cases.parse(text).save(tmp_path)
    croft("submit", path, "--name=profiled", CPU)

    def row(model, *flags):
        flags = "--input=3x4xf32=1", "--calls=1", "--profile", "--json", *flags
        return json.loads(croft("bench", model, *flags))["profile"][0]

    assert (row(path)["line"], row(path)["node"]) == (2, 'node "curve" (Sin)')
    assert row("profiled")["line"] == 2
    assert row(path)["gflops_per_second"] is None
    assert row(path, "--dim=n=3")["gflops_per_second"] > 0
