"""Each GPU schedule gives numpy's result, at sizes that fill its tiles and sizes that do not."""

import numpy as np
import pytest
from vulkan_programs import (
    attention,
    dot,
    first_maximum,
    function,
    gated_layer,
    scatter,
    sum_along,
    tensor,
    type_of,
    whole_numbers,
)

ROOMY = "vulkan+shared_bytes=32768"


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("rows", "columns", "steps", "left_axis", "right_axis", "target"),
    [
        (64, 96, 200, 1, 0, "vulkan"),
        (37, 19, 53, 0, 1, "vulkan"),
        (1401, 1400, 24, 1, 0, "vulkan"),
        (1400, 1399, 40, 0, 1, ROOMY),
        (300, 700, 129, 1, 1, ROOMY),
        (1, 1000, 600, 1, 0, "vulkan"),
        (3, 1001, 600, 1, 1, "vulkan"),
        (5, 1000, 130, 1, 0, "vulkan"),
    ],
)
def test_matrix_products_in_every_layout(
    vulkan, rows, columns, steps, left_axis, right_axis, target
):
    left, right = whole_numbers(rows, steps), whole_numbers(steps, columns)
    expected = left @ right
    left = left if left_axis else left.T.copy()
    right = right.T.copy() if right_axis else right
    dimensions = f"contracting_dims = [{left_axis}] x [{right_axis}]"
    text = dot(type_of(left), type_of(right), type_of(expected), dimensions)
    np.testing.assert_array_equal(vulkan.run(text, left, right, target=target), expected)


@pytest.mark.parametrize("steps", [0, 1, 131])
def test_a_batched_product_of_dynamic_size_keeps_an_infinity_to_its_row(vulkan, steps):
    left, right = whole_numbers(3, 21, steps), whole_numbers(3, steps, 40) + 4
    left[0, 0, :1] = np.inf
    dimensions = "batching_dims = [0] x [0], contracting_dims = [2] x [1]"
    text = dot(tensor("3??"), tensor([3, "?", 40]), tensor([3, "?", 40]), dimensions)
    np.testing.assert_array_equal(vulkan.run(text, left, right), left @ right)


@pytest.mark.parametrize("channels", [3, 16, 512])
def test_a_padded_and_strided_convolution_with_an_epilogue(vulkan, channels):
    image, kernel = whole_numbers(2, 13, 11, channels), whole_numbers(3, 3, channels, 24)
    padded = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2]
    floor = whole_numbers(2, 7, 6, 24)
    result = type_of(floor)
    body = f"""%sums = stablehlo.convolution(%a0, %a1)
        dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
        window = {{stride = [2, 2], pad = [[1, 1], [1, 1]]}}
        {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}}
        : ({type_of(image)}, {type_of(kernel)}) -> {result}
        %result = stablehlo.maximum %sums, %a2 : {result}"""
    text = function([type_of(image), type_of(kernel), result], result, body)
    expected = np.maximum(np.einsum("bhwiyx,yxio->bhwo", windows, kernel), floor)
    np.testing.assert_array_equal(vulkan.run(text, image, kernel, floor), expected)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((300, 1001), 1, np.float32), ((1001, 300), 0, np.int64), ((77, 5), 0, np.int8)],
)
def test_a_shared_reduction_counts_the_initial_value_and_each_item_once(
    vulkan, target, shape, axis, dtype
):
    values = whole_numbers(*shape, dtype=dtype)
    expected = values.sum(axis, dtype, initial=5)
    text = sum_along(type_of(values), [axis], type_of(expected), type_of(dtype(5))[7:-1])
    np.testing.assert_array_equal(vulkan.run(text, values, dtype(5), target=target), expected)


@pytest.mark.parametrize("columns", [20, 4000])
def test_a_shared_reduction_needs_no_identity(vulkan, target, columns):
    values = whole_numbers(40, columns) - np.arange(40, dtype=np.float32)[:, None]
    np.testing.assert_array_equal(
        vulkan.run(first_maximum(40, columns), values, target=target), values.argmax(1)
    )


def test_stages_of_a_row_see_each_other(vulkan, target):
    values = whole_numbers(33, 700)
    matrix, column = type_of(values), tensor([33])
    reduced = f"across dimensions = [1] : ({matrix}, tensor<f32>) -> {column}"
    spread = f"dims = [0] : ({column}) -> {matrix}"
    body = f"""%zero = stablehlo.constant dense<0.0> : tensor<f32>
        %powers = stablehlo.exponential %a0 : {matrix}
        %sums = stablehlo.reduce(%powers init: %zero) applies stablehlo.add {reduced}
        %wide = stablehlo.broadcast_in_dim %sums, {spread}
        %result = stablehlo.divide %powers, %wide : {matrix}"""
    expected = np.exp(values) / np.exp(values).sum(1, keepdims=True)
    np.testing.assert_allclose(
        vulkan.run(function([matrix], matrix, body), values, target=target), expected, 1e-5
    )


def softmax(scores):
    with np.errstate(invalid="ignore"):
        powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("heads", "queries", "keys", "depth", "channels", "exported", "target"),
    [
        (3, 37, 203, 20, 70, False, "vulkan"),
        (130, 65, 70, 8, 32, False, ROOMY),
        (2, 19, 150, 16, 16, True, ROOMY),
        (32, 16, 2048, 16, 16, False, ROOMY),
    ],
)
def test_attention_is_one_kernel_and_keeps_what_masks_mean(
    vulkan, heads, queries, keys, depth, channels, exported, target
):
    """As PyTorch exports it, the keys are of any number, and a row of NaN becomes zeros."""
    q, k = whole_numbers(heads, queries, depth) / 4, whole_numbers(heads, keys, depth)
    v, mask = whole_numbers(heads, keys, channels), np.zeros((queries, keys), np.float32)
    mask[0], mask[1], mask[2, :-3], mask[3, 5] = -np.inf, -1e30, -np.inf, np.nan
    shares = softmax(q @ k.transpose(0, 2, 1) + mask)
    expected = (np.nan_to_num(shares) if exported else shares) @ v
    text = attention(heads, queries, "?" if exported else keys, depth, channels, exported)
    np.testing.assert_allclose(vulkan.run(text, q, k, v, mask, target=target), expected, 1e-5, 1e-5)
    # Besides it, small kernels find where the mask's rows end, and combine splits of the keys.
    assert vulkan.dispatches().count("attention") == 1
    assert "contraction" not in vulkan.dispatches()


@pytest.mark.parametrize("target", ["vulkan", "vulkan+software"])
def test_a_norm_and_a_gate_join_the_products_of_one_vector(vulkan, richest, target):
    if not set(target.split("+")) <= set(richest.split("+")):
        pytest.skip("the device is a GPU")
    vector, gate, up = whole_numbers(200), whole_numbers(200, 304), whole_numbers(304, 200).T
    normed = vector / np.sqrt((vector * vector).sum())
    expected = np.tanh(normed @ gate) * (normed @ up)
    result = vulkan.run(gated_layer(gate, up), vector, target=target)
    np.testing.assert_allclose(result, expected, 1e-5, 1e-5)
    assert vulkan.dispatches() == ["reduce"]


def test_a_bundle_lays_out_its_weights_on_the_device(vulkan):
    vector, gate, up = whole_numbers(200), whole_numbers(200, 304), whole_numbers(304, 200).T
    expected = vulkan.run(gated_layer(gate, up), vector)
    [plan] = vulkan.folder.glob("dump/*plan*")
    assert "dispatch" in plan.read_text().split("\nsteps:")[0]
    bundle, result = vulkan.folder / "layer.zip", vulkan.folder / "bundled.npy"
    for words in [
        ["submit", vulkan.model, "--name=layer", "--target=vulkan"],
        ["pull", "layer", "-o", bundle],
        [
            "run",
            bundle,
            "--device=vulkan",
            f"--input=@{vulkan.folder}/input0.npy",
            f"--output=@{result}",
        ],
    ]:
        done = vulkan.croft(*words)
        assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.load(result), expected)


@pytest.mark.parametrize(("dtype", "count"), [(np.int32, 1), (np.int32, 1025), (np.int8, 1023)])
def test_an_input_that_is_also_the_result_is_copied_whole(vulkan, dtype, count):
    values = np.arange(1, count + 1).astype(dtype)
    kind = f"tensor<{count}xi{8 * values.itemsize}>"
    text = f"func.func @main(%a0: {kind}) -> {kind} {{\n return %a0 : {kind}\n}}"
    done = vulkan.call(text, [values], f"--output=@{vulkan.folder}/copy.npy")
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.load(vulkan.folder / "copy.npy"), values)


def test_few_tiles_share_out_their_steps(vulkan):
    left, right = whole_numbers(49, 4096), whole_numbers(4096, 128)
    text = dot(type_of(left), type_of(right), tensor([49, 128]), "contracting_dims = [1] x [0]")
    np.testing.assert_array_equal(vulkan.run(text, left, right), left @ right)
    assert vulkan.dispatches() == ["contraction", "reduce"]


@pytest.mark.parametrize(
    ("rows", "columns", "steps", "left_axis", "right_axis"),
    [(64, 96, 200, 1, 0), (37, 19, 53, 0, 1), (1400, 1400, 40, 1, 1), (264, 72, 24, 0, 0)],
)
def test_products_of_halves_in_every_layout(
    vulkan, richest, rows, columns, steps, left_axis, right_axis
):
    left, right = whole_numbers(rows, steps), whole_numbers(steps, columns)
    expected = (left @ right).astype(np.float16)
    left = np.ascontiguousarray(left if left_axis else left.T, np.float16)
    right = np.ascontiguousarray(right.T if right_axis else right, np.float16)
    dimensions = f"contracting_dims = [{left_axis}] x [{right_axis}]"
    text = dot(type_of(left), type_of(right), type_of(expected), dimensions)
    np.testing.assert_array_equal(vulkan.run(text, left, right, target=richest), expected)
    listings = "".join(path.read_text() for path in vulkan.folder.glob("dump/*.spvasm"))
    assert ("MatrixMulAdd" in listings) == ("+matrix=" in richest)


@pytest.mark.parametrize("operation", ["add", "maximum", "subtract"])
def test_a_shared_out_scatter_takes_each_update_once(vulkan, operation):
    table, updates = whole_numbers(100), whole_numbers(5003)
    places = np.random.default_rng(0).integers(-5, 105, (5003, 1), np.int32)
    inside = (places[:, 0] >= 0) & (places[:, 0] < 100)
    expected = table.copy()
    getattr(np, operation).at(expected, places[inside, 0], updates[inside])
    result = vulkan.run(scatter(100, 5003, "f32", operation), table, places, updates)
    np.testing.assert_array_equal(result, expected)


def test_a_quantizer_s_quotients_round_as_on_a_cpu(vulkan):
    """Each lies next to a half, so one ulp would change the integer that it rounds to."""
    spans = np.arange(1, 2001, dtype=np.float32)
    halves, scales = spans / 2, spans / np.float32(255)
    vector = type_of(spans)
    body = f"""%levels = stablehlo.constant dense<255.0> : {vector}
        %scales = stablehlo.divide %a1, %levels : {vector}
        %result = stablehlo.divide %a0, %scales : {vector}"""
    result = vulkan.run(function([vector, vector], vector, body), halves, spans)
    np.testing.assert_array_equal(result, halves / scales)
