"""An index that ONNX calls an error fails the call on every device, and the message names it."""

import cases
import numpy as np
import pytest

DEVICES = ["cpu", "vulkan", "reference"]
GROUPED = "com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1{}>"

# The inputs, of which `i` holds the index; the node; a right `i`; a wrong one; and what is said.
CASES = {
    "a token past the vocabulary": (
        "int64[n] i, float[50, 4] w_table",
        "y = Gather(w_table, i)",
        [0, 49, -50],
        [3, 50, 1],
        "(Gather): index 50 is outside an axis of 50 elements",
    ),
    "an index before the start": (
        "int32[n] i, float[k, 4] x",
        "y = Gather(x, i)",
        [-3],
        [2, -4],
        "index -4 is outside an axis of 3 elements",
    ),
    "the least integer": (
        "int64[n] i, float[k] x",
        "y = Gather(x, i)",
        [1],
        [-(2**63)],
        "index -9223372036854775808 is outside",
    ),
    "an index that wraps in 32 bits": (
        "int64[n] i, float[k] x",
        "y = Gather(x, i)",
        [1],
        [2**32 + 1],
        "index 4294967297 is outside",
    ),
    "another row of the batch": (
        "int64[n] i, float[k, 6] x",
        "s = Constant<value_ints = [-1, 2, 3]>() r = Reshape(x, s) y = Gather<axis = 1>(r, i)",
        [1],
        [2],
        "index 2 is outside an axis of 2 elements",
    ),
    "a table of positions": (
        "int64[n] i, float[4, 2] w_table",
        """s = Size(i) a = Constant<value_int = 0>() b = Constant<value_int = 1>()
        p = Range(a, s, b) y = Gather(w_table, p)""",
        [0] * 4,
        [0] * 5,
        "index 4 is outside an axis of 4 elements",
    ),
    "positions whose ends are in range": (
        "int64[n] i, float[7, 2] w_table",
        """s = Size(i) a = Constant<value_int = 0>() b = Constant<value_int = 1>()
        p = Range(a, s, b) q = Sub(s, p) r = Mul(p, q) y = Gather(w_table, r)""",
        [0] * 5,
        [0] * 6,
        "index 9 is outside an axis of 7 elements",
    ),
    "elements": (
        "int64[1, n] i, float[k, 4] x",
        "y = GatherElements<axis = 1>(x, i)",
        [[3, -4]],
        [[4, 0]],
        "(GatherElements): index 4 is outside an axis of 4 elements",
    ),
    "more rows of indices than of data": (
        "int64[n, 1] i, float[k, 4] x",
        "y = GatherElements<axis = 1>(x, i)",
        [[0]] * 2,
        [[0]] * 4,
        "along axis 0, indices has size 4, but data has only size 3",
    ),
    "an index vector": (
        "int64[n, 2] i, float[k, 5] x",
        "y = GatherND(x, i)",
        [[2, 4]],
        [[0, 0], [4, 2]],
        "(GatherND): index 4 is outside an axis of 3 elements",
    ),
    "another batch of index vectors": (
        "int64[n, 1] i, float[k, 5] x",
        "y = GatherND<batch_dims = 1>(x, i)",
        [[0]] * 3,
        [[0]] * 4,
        "shape mismatch|but must",
    ),
    "a scattered element": (
        "int64[2] i, float[k] x, float[2] u",
        "y = ScatterElements(x, i, u)",
        [0, -1],
        [0, 3],
        "(ScatterElements): index 3 is outside an axis of 3 elements",
    ),
    "a scattered row": (
        "int64[1, 1] i, float[k, 2] x, float[1, 2] u",
        "y = ScatterND(x, i, u)",
        [[-3]],
        [[-4]],
        "(ScatterND): index -4 is outside an axis of 3 elements",
    ),
    "a write past a cache": (
        "int64[1] i, float[1, k, 2] x, float[1, 2, 2] u",
        "y = TensorScatter(x, u, i)",
        [1],
        [2],
        "a write at index 2 does not fit a cache of 3 elements",
    ),
    "a rotary position": (
        "int64[1, 2] i, float[1, 1, 2, 4] x, float[6, 2] w_c, float[6, 2] w_s",
        "y = RotaryEmbedding(x, w_c, w_s, i)",
        [[0, 5]],
        [[5, 6]],
        "position 6 is outside cos_cache and sin_cache, which hold 6",
    ),
    "a token past grouped attention's cache": (
        "int32[1] i, float[1, 1, 32] q, float[1, 1, 16] x, float[1, 1, k, 16] p",
        f"t = Constant<value = int32 {{3}}>() y, a, b = {GROUPED.format('')}(q, x, x, p, p, i, t)",
        [2],
        [3],
        "seqlens_k holds 3",
    ),
    "a token past grouped attention's rotary table": (
        "int32[1] i, float[1, 1, 32] q, float[1, 1, 16] x, float[1, 1, k, 16] p, float[2, 8] w_c",
        f"""t = Constant<value = int32 {{2}}>()
        y, a, b = {GROUPED.format(", do_rotary = 1")}(q, x, x, p, p, i, t, w_c, w_c)""",
        [1],
        [2],
        "position 2 is outside cos_cache and sin_cache, which hold 2",
    ),
    "a class": (
        "int64[2] i, float[2, k] x",
        "y = NegativeLogLikelihoodLoss<ignore_index = -100>(x, i)",
        [-100, 2],
        [-100, 3],
        "index 3 is outside an axis of 3 elements",
    ),
    "a sequence's length": (
        "int64[2] i, float[k, 2] x",
        "y = ReverseSequence(x, i)",
        [0, 3],
        [4, 1],
        "a sequence length is 4, but must be from 0 to 3",
    ),
    "the 300th turn of a loop": (
        "int64[n] i, float[k] x",
        "y = Scan<num_scan_inputs = 1, body = b (int64 j) => (float v) { v = Gather(x, j) }>(i)",
        [1] * 300,
        [1] * 299 + [7],
        "index 7 is outside an axis of 3 elements",
    ),
}


def prepare(tmp_path, inputs, nodes):
    case = cases.parse(f"opset: 24\nsizes: n=1 k=3\n({inputs}) => (y) {{ {nodes} }}")
    model = case.model()
    return case.save(tmp_path), cases.onnx_runtime(model), next(case.feeds(model))


@pytest.mark.sweep
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("title", CASES)
def test_a_wrong_index_fails_the_call(croft, tmp_path, title, device):
    inputs, nodes, right, wrong, said = CASES[title]
    path, session, feed = prepare(tmp_path, inputs, nodes)
    feed["i"] = np.array(right, feed["i"].dtype)
    [result] = croft.run(path, feed, f"--device={device}")
    np.testing.assert_allclose(result, session.run(None, feed)[0], 1e-5, 1e-5)
    feed["i"] = np.array(wrong, feed["i"].dtype)
    with pytest.raises(AssertionError, match=said.replace("(", r"\(").replace(")", r"\)")):
        croft.run(path, feed, f"--device={device}")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "guard",
    [
        "j = Clip(i, zero, last) y = Gather(x, j)",
        "m = Less(i, last) j = Where(m, i, zero) y = Gather(x, j)",
        """most = ReduceMax<keepdims = 0>(i) m = Less(most, last) y = If(m) <
            then_branch = a () => (u) { u = Gather(x, i) },
            else_branch = b () => (v) { v = Identity(x) }>""",
    ],
)
def test_an_index_that_the_model_guards_is_no_error(croft, tmp_path, guard, device):
    bounds = "zero = Constant<value_int = 0>() last = Constant<value_int = 2>()"
    path, session, feed = prepare(tmp_path, "int64[n] i, float[k] x", f"{bounds} {guard}")
    feed["i"] = np.array([1, 2**40, 3])
    [result] = croft.run(path, feed, f"--device={device}")
    np.testing.assert_array_equal(result, session.run(None, feed)[0])
