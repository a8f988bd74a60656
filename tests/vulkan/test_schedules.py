"""Each GPU schedule gives numpy's result, at sizes that fill its tiles and sizes that do not."""

import numpy as np
import pytest
from vulkan_programs import dot, first_maximum, function, sum_along, tensor, type_of, whole_numbers

ROOMY = "vulkan+shared_bytes=32768"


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


@pytest.mark.parametrize("channels", [3, 16])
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


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((300, 1001), 1, np.float32), ((1001, 300), 0, np.int64), ((77, 5), 0, np.int8)],
)
def test_a_team_counts_the_initial_value_and_each_item_once(vulkan, shape, axis, dtype):
    values = whole_numbers(*shape, dtype=dtype)
    expected = values.sum(axis, dtype, initial=5)
    text = sum_along(type_of(values), [axis], type_of(expected), type_of(dtype(5))[7:-1])
    np.testing.assert_array_equal(vulkan.run(text, values, dtype(5)), expected)


@pytest.mark.parametrize("columns", [20, 4000])
def test_a_team_needs_no_identity(vulkan, columns):
    values = whole_numbers(40, columns) - np.arange(40, dtype=np.float32)[:, None]
    np.testing.assert_array_equal(vulkan.run(first_maximum(40, columns), values), values.argmax(1))


def test_stages_of_a_row_see_each_other(vulkan):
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
    np.testing.assert_allclose(vulkan.run(function([matrix], matrix, body), values), expected, 1e-5)
