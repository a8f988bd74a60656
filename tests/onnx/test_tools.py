"""What ONNX Runtime's optimiser and quantisers write gives ONNX Runtime's results."""

import os
import platform

import cases
import numpy as np
import onnx
import onnxruntime
import pytest
from croft_command import CPU
from onnxruntime import quantization

Level = onnxruntime.GraphOptimizationLevel
on_each_device = pytest.mark.parametrize(
    "device", os.environ.get("CROFT_TEST_DEVICES", "cpu").split()
)
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it has no blocked layout")

NETWORK = cases.parse("""
    sizes: n=2 h=12; n=1 h=16
    w_b: -0.2 0.2
    w_c: -0.2 0.2
    w_g: -0.2 0.2
    w_s: -0.2 0.2
    (float[n,3,h,12] x, float[24,3,3,3] w_a, float[24] w_ab, float[24,1,3,3] w_d,
     float[64,24,1,1] w_b, float[64,64,3,3] w_c, float[64,32,3,3] w_g, float[64,64,1,1] w_s,
     float[10,128] w_m, float[10] w_mb) => (float[n,10] y, float[n,64,?,?] large)
    <float[4] twice = {1, 1, 2, 2}> {
      a = Conv<pads = [1, 1, 1, 1]>(x, w_a, w_ab)  ar = Relu(a)
      p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(ar)
      d = Conv<group = 24, pads = [1, 1, 1, 1]>(p, w_d)  dr = HardSigmoid(d)
      b = Conv(dr, w_b)
      c = Conv<pads = [1, 1, 1, 1]>(b, w_c)  skip = Add(c, b)  cr = Relu(skip)
      g = Conv<group = 2, pads = [1, 1, 1, 1]>(cr, w_g)  gs = Sigmoid(g)  swish = Mul(g, gs)
      mean = GlobalAveragePool(swish)  s = Conv(mean, w_s)  excited = Add(swish, s)
      near = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(
          excited, "", twice)
      large = Resize<mode = "linear">(near, "", twice)
      both = Concat<axis = 1>(excited, cr)
      small = AveragePool<kernel_shape = [2, 2]>(both)
      most = MaxPool<kernel_shape = [2, 2]>(small)  top = GlobalMaxPool(most)
      flat = Flatten(top)  m = Gemm<transB = 1>(flat, w_m, w_mb)  y = LeakyRelu(m)
    }""")

BYTES = cases.parse("""
    sizes: n=2
    (float[n,4,10,10] x, float[8,4,3,3] w_a, float[8] w_ab, float[6,8,1,1] w_b)
    => (float[n,6,4,4] y) {
      a = Conv(x, w_a, w_ab)  p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a)
      y = Conv(p, w_b)
    }""")


def operators(path):
    return {f"{node.domain}.{node.op_type}".strip(".") for node in onnx.load(path).graph.node}


def optimized(path, level):
    options = cases.session_options()
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(path.with_name("optimized.onnx"))
    onnxruntime.InferenceSession(path, options)
    return options.optimized_model_filepath


def check(croft, case, path, device, tolerance=1e-4, oracle=None, flags=()):
    session = cases.onnx_runtime(oracle or onnx.load(path))
    for feed in case.feeds(case.model()):
        expected = session.run(None, feed)
        results = croft.run(path, feed, f"--device={device}", *flags, results=len(expected))
        for result, wanted in zip(results, expected, strict=True):
            margin = tolerance * abs(wanted).max()
            np.testing.assert_allclose(result, wanted, 0, margin, strict=True)


@on_each_device
def test_a_network_runs_with_fused_operators(croft, tmp_path, device):
    path = optimized(NETWORK.save(tmp_path), Level.ORT_ENABLE_EXTENDED)
    assert {"com.microsoft.FusedConv", "com.microsoft.FusedGemm"} <= operators(path)
    check(croft, NETWORK, path, device)


@on_x86
@on_each_device
def test_a_network_runs_with_its_channels_in_blocks(croft, tmp_path, device):
    path = optimized(NETWORK.save(tmp_path), Level.ORT_ENABLE_ALL)
    blocked = {name.split(".")[-1] for name in operators(path) if "nchwc" in name}
    assert {"Conv", "MaxPool", "Upsample", "GlobalMaxPool", "ReorderOutput"} <= blocked
    check(croft, NETWORK, path, device, oracle=NETWORK.model(), flags=["--channel-block=native"])


def save_reordering(folder, padded, channels):
    """A model that takes blocked channels, and its input."""
    model = cases.parse(f"(float[1,{padded},1,2] x) => (y) {{}}").model()
    node = onnx.helper.make_node("ReorderOutput", ["x"], ["y"], domain="com.microsoft.nchwc")
    node.attribute.append(onnx.helper.make_attribute("channels", channels))
    model.graph.node.append(node)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx", np.arange(2 * padded, dtype=np.float32).reshape(1, padded, 1, 2)


def unblocked(x, block):
    return x.reshape(-1, 2, block).swapaxes(1, 2).reshape(x.shape)


def test_a_block_that_the_shapes_do_not_prove_must_be_named(croft, tmp_path):
    path, x = save_reordering(tmp_path, 16, 16)
    submit = ["submit", path, "--name=blocked", CPU]
    for words in submit, ["run", path, "--input=1x16x1x2xf32"]:
        assert "--channel-block=8" in croft.refusal(*words, status=2)
    assert "8, 16 or native" in croft.refusal(*submit, "--channel-block=4", status=2)
    for block in (8, 16):
        croft(*submit, f"--channel-block={block}")
        (y,) = croft.run("blocked", {"x": x})
        np.testing.assert_array_equal(y, unblocked(x, block))


@pytest.mark.parametrize(("padded", "block"), [(24, 8), (32, 16)])
def test_the_padding_of_channels_proves_their_block(croft, tmp_path, padded, block):
    path, x = save_reordering(tmp_path, padded, 20)
    (y,) = croft.run(path, {"x": x})
    np.testing.assert_array_equal(y, unblocked(x, block)[:, :20])


def test_blocks_of_another_size_are_refused(croft, tmp_path):
    path, _ = save_reordering(tmp_path, 64, 40)
    assert "--channel-block" in croft.refusal("check", path)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, case):
        self.feeds = case.feeds(case.model())

    def get_next(self):
        return next(self.feeds, None)


@on_each_device
def test_a_quantised_network_runs_with_its_channels_last(croft, tmp_path, device):
    path, kind = tmp_path / "bytes.onnx", quantization.QuantType.QUInt8
    quantization.quantize_static(
        BYTES.save(tmp_path), path, Samples(BYTES), activation_type=kind, weight_type=kind
    )
    path = optimized(path, Level.ORT_ENABLE_ALL)
    assert {"com.microsoft.QLinearConv", "com.microsoft.NhwcMaxPool"} <= operators(path)
    check(croft, BYTES, path, device)


DYNAMIC = {
    "DynamicQuantizeLSTM": """sizes: t=4
        w_i: -0.5 0.5
        w_r: -0.5 0.5
        (float[t,1,6] x, float[1,32,6] w_i, float[1,32,8] w_r, float[1,64] w_b)
        => (float[t,1,1,8] y) { y = LSTM<hidden_size = 8>(x, w_i, w_r, w_b) }""",
    "QEmbedLayerNormalization": """sizes: n=5
        words: 0 8
        kinds: 0 1
        (int32[2,n] words, int32[2,n] kinds, float[9,16] w_w, float[7,16] w_p, float[2,16] w_k,
         float[16] w_g, float[16] w_b) => (float[2,n,16] y) {
          y, lengths = com.microsoft.EmbedLayerNormalization<epsilon = 1e-5>(
              words, kinds, w_w, w_p, w_k, w_g, w_b) }""",
}


@on_each_device
@pytest.mark.parametrize("operator", DYNAMIC)
def test_dynamic_quantisation_runs(croft, tmp_path, operator, device):
    case, path = cases.parse(DYNAMIC[operator]), tmp_path / "bytes.onnx"
    quantization.quantize_dynamic(case.save(tmp_path), path, per_channel=True, reduce_range=True)
    assert f"com.microsoft.{operator}" in operators(path)
    check(croft, case, path, device)


GROUPED = "com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>"
HEADS = "com.microsoft.MultiHeadAttention<num_heads = 2>"
MIXTURE = "com.microsoft.MoE<k = 2, activation_type = "

# ONNX Runtime has kernels for these only on GPUs, so it runs the same in other operators.
FOR_GPUS = {
    "NhwcConv": (
        "float[2,5,6,4] x, float[3,2,3,4] w_k, float[3] w_b",
        "y = com.microsoft.NhwcConv<pads = [1, 0, 0, 2]>(x, w_k, w_b)",
        """a = Transpose<perm = [0, 3, 1, 2]>(x) k = Transpose<perm = [0, 3, 1, 2]>(w_k)
        b = Conv<pads = [1, 0, 0, 2]>(a, k, w_b) y = Transpose<perm = [0, 2, 3, 1]>(b)""",
    ),
    "GemmFastGelu": (
        "float[2,3,4] x, float[4,5] w_m, float[5] w_b",
        "y = com.microsoft.GemmFastGelu(x, w_m, w_b)",
        "a = MatMul(x, w_m) y = com.microsoft.FastGelu(a, w_b)",
    ),
    "SkipGroupNorm": (
        "float[2,3,5,8] x, float[2,8] skip, float[8] w_g, float[8] w_s, float[8] w_b",
        """a, s = com.microsoft.SkipGroupNorm<groups = 2, activation = 0>(x, w_g, w_s, skip, w_b)
        y = Mul(a, s)""",
        """axes = Constant<value_ints = [1, 2]>() u = Unsqueeze(skip, axes) s = Sum(x, u, w_b)
        t = Transpose<perm = [0, 3, 1, 2]>(s) n = GroupNormalization<num_groups = 2>(t, w_g, w_s)
        a = Transpose<perm = [0, 2, 3, 1]>(n) y = Mul(a, s)""",
    ),
    "attention with packed operands": (
        "float[2,3,2,3,4] all, float[2,3,8] q, float[2,5,2,2,4] pairs",
        f"a = {HEADS}(all) b = {HEADS}(q, pairs) y = Concat<axis = 0>(a, b)",
        f"""flat = Constant<value_ints = [0, 0, 8]>()
        u, v, w = Split<axis = 3, num_outputs = 3>(all)
        k, l = Split<axis = 3, num_outputs = 2>(pairs)
        {" ".join(f"{name}3 = Reshape({name}, flat)" for name in "uvwkl")}
        a = {HEADS}(u3, v3, w3) b = {HEADS}(q, k3, l3) y = Concat<axis = 0>(a, b)""",
    ),
    "norms in attention": (
        "float[1,3,16] q, float[1,3,16] k, float[8] w_q, float[8] w_k",
        f"""last = Constant<value = int32[1] {{2}}>() total = Constant<value = int32 {{3}}>()
        y, a, b = {GROUPED}(q, k, k, "", "", last, total, "", "", "", "", "", "", "", w_q, w_k)""",
        f"""last = Constant<value = int32[1] {{2}}>() total = Constant<value = int32 {{3}}>()
        heads = Constant<value_ints = [1, 6, 8]>() whole = Shape(q)
        hq = Reshape(q, heads) nq = SimplifiedLayerNormalization<epsilon = 1e-6>(hq, w_q)
        hk = Reshape(k, heads) nk = SimplifiedLayerNormalization<epsilon = 1e-6>(hk, w_k)
        rq = Reshape(nq, whole) rk = Reshape(nk, whole)
        y, a, b = {GROUPED}(rq, rk, k, "", "", last, total)""",
    ),
    "experts whose gates lie apart": (
        "float[3,4] x, float[3,3] r, float[3,6,4] w_g, float[3,6,4] w_u, float[3,4,6] w_d",
        f"""whole = Concat<axis = 1>(w_g, w_u)
        a = {MIXTURE} "silu">(x, r, w_g, "", w_d, "", w_u)
        b = {MIXTURE} "swiglu", swiglu_fusion = 2>(x, r, whole, "", w_d)
        y = Concat<axis = 0>(a, b)""",
        f"""pairs = Concat<axis = 2>(w_g, w_u) shape = Constant<value_ints = [3, 12, 4]>()
        whole = Reshape(pairs, shape)
        a = {MIXTURE} "swiglu", swiglu_fusion = 1>(x, r, whole, "", w_d)
        y = Concat<axis = 0>(a, a)""",
    ),
    "4-bit weights that are not transposed": (
        "float[2,4] x, uint8[32] w_q, float[4] w_s",
        """y = com.microsoft.MatMulBnb4<K = 16, N = 4, block_size = 16, quant_type = 1, transB = 0>(
            x, w_q, w_s)""",
        """shape = Constant<value_ints = [16, 16]>() zeros = ConstantOfShape(shape)
        e = EyeLike(zeros)
        w = com.microsoft.MatMulBnb4<K = 16, N = 4, block_size = 16, quant_type = 1>(e, w_q, w_s)
        y = Gemm<transB = 1>(x, w)""",
    ),
}


@on_each_device
@pytest.mark.parametrize("title", FOR_GPUS)
def test_an_operator_for_gpus_equals_its_parts(croft, tmp_path, title, device):
    inputs, *bodies = FOR_GPUS[title]
    fused, plain = (cases.parse(f"({inputs}) => (y) {{ {body} }}") for body in bodies)
    check(croft, fused, fused.save(tmp_path), device, oracle=plain.model())


def test_the_standard_linear_attention_may_have_more_heads_of_values(croft, tmp_path):
    text = """k: -0.5 0.5
        (float[1,3,8] k, float[1,3,12] v) => (y) {{
        y, state = {}<q_num_heads = 2, update_rule = "linear", {}>(k, k, v) }}"""
    standard = text.format("LinearAttention", "kv_num_heads = 2, v_num_heads = 4")
    case = cases.parse(f"opset: 29\n{standard}")
    own = cases.parse(text.format("com.microsoft.LinearAttention", "kv_num_heads = 4"))
    check(croft, case, case.save(tmp_path), "cpu", oracle=own.model())


@pytest.mark.parametrize("both_ways", [0, 1])
def test_a_position_bias_has_the_buckets_of_t5(croft, tmp_path, both_ways):
    case = cases.parse(f"""(float[32,2] table, int64 n) => (y) {{
        y = com.microsoft.RelativePositionBias<max_distance = 128, is_bidirectional = {both_ways}>(
            table, n, n) }}""")
    feed = {"table": np.arange(64, dtype=np.float32).reshape(32, 2), "n": np.int64(150)}
    ahead = np.arange(150) - np.arange(150)[:, None]
    distance = abs(ahead) if both_ways else np.maximum(-ahead, 0)
    exact = 8 if both_ways else 16
    edges = [*range(1, exact), *(exact * (128 / exact) ** (np.arange(exact) / exact) - 1e-9)]
    buckets = np.digitize(distance, edges) + 16 * (ahead > 0) * both_ways
    (found,) = croft.run(case.save(tmp_path), feed)
    np.testing.assert_array_equal(found, [[buckets, 32 + buckets]])
