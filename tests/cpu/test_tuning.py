"""Each of the CPU's tuned paths is taken where it should be, and gives the reference's result."""

import re

import numpy as np
import pytest
from network import Network, Value


@pytest.mark.parametrize(("height", "width", "patch"), [(16, 24, 6), (27, 30, 6), (7, 7, 4)])
def test_a_wide_3x3_convolution_runs_on_winograd_patches(croft, height, width, patch):
    network = Network()
    x = network.input(network.numbers(1, height, width, 80))
    croft.check(network, network.map("add", x, network.convolution(x, 80)))
    before, _, after = " ".join(croft.dispatched(network)).partition(f" map_{patch}x{patch}x")
    assert re.fullmatch(r"rows_\w+|reduce_\w+ reduce_\w+", before)  # they look for outliers
    assert re.fullmatch(rf"\w+ contraction_{patch * patch}x\w+( map_\w+){{1,2}}", after)


@pytest.mark.sweep
@pytest.mark.parametrize("outlier", [np.nan, np.inf, -3.4e38, -3e30, -9999])
@pytest.mark.parametrize(("channel_axis", "dynamic"), [(3, False), (1, False), (3, True)])
def test_an_outlier_reaches_only_the_results_whose_windows_hold_it(
    croft, outlier, channel_axis, dynamic
):
    network = Network()
    image = network.numbers(2, 17, 18, 32)
    image[1, 7, 9, 5] = image[0, 16, 0] = outlier
    image = np.moveaxis(image, 3, channel_axis).copy()
    x = network.input(image, ("?", "?", "?", 32) if dynamic else None)
    croft.model.write_text(network.text(network.convolution(x, 48, channel_axis=channel_axis)))
    found, expected = (
        np.moveaxis(croft.run(network, flag), channel_axis, 3)
        for flag in ("--guard-pages", "--device=reference")
    )
    np.testing.assert_allclose(found[1], expected[1], 1e-5, 2e-5)
    found[0, 15:, :2] = expected[0, 15:, :2]  # sums of outliers cancel
    np.testing.assert_allclose(found[0], expected[0], 1e-5, 2e-5)
    assert not any(name.startswith("contraction_36x") for name in croft.dispatched(network))
    image[~(np.abs(image) < 100)] = 0
    assert any(name.startswith("contraction_36x") for name in croft.dispatched(network))


@pytest.mark.parametrize(("height", "width"), [(1, 1), (5, 32), (30, 13)])
def test_winograd_patches_cover_an_image_of_dynamic_size(croft, height, width):
    network = Network()
    x = network.input(network.numbers(2, height, width, 32), ("?", "?", "?", 32))
    assert "contraction_36xnx48_32" in croft.check(network, network.convolution(x, 48))


@pytest.mark.parametrize(("side", "transformed"), [(32, True), (4, False)])
def test_a_filter_that_is_an_input_is_transformed_where_many_patches_use_it(
    croft, side, transformed
):
    network = Network()
    x = network.input(network.numbers(2, side, side, 32))
    kernels = croft.check(network, network.convolution(x, 32, supply=network.input))
    assert any(name.startswith("contraction_36x") for name in kernels) == transformed


def test_a_norm_over_reshaped_groups_keeps_channels_last(croft):
    network = Network()
    x = network.convolution(network.input(network.numbers(2, 3, 20, 24)), 32, 1, 1, 1)
    grouped = network.operation("reshape", [x], "", (2, 8, 4 * 20 * 24))
    grouped = network.map("subtract", grouped, network.reduce_rows("maximum", grouped, -np.inf))
    x = network.operation("reshape", [network.map("tanh", grouped)], "", x.shape)
    croft.check(network, network.convolution(x, 32, 3, 32, 1))
    graph = croft.call("dump", croft.model, "--target=x86-64-v3", "--after=vectors")
    assert re.search(r"over \[2, 480, 32\].*\n.*value tanh", graph)


def loop(network, trips, x, body):
    """Carries x through `body`, which adds its lines to the network."""
    zero, one, limit = (network.weight(np.array(n, np.int32)) for n in (0, 1, trips))
    network.lines.append(f"""%loop:2 = stablehlo.while(%i = {zero.name}, %x = {x.name})
        : tensor<i32>, {x.type} cond {{
        %more = stablehlo.compare LT, %i, {limit.name} : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
    }} do {{ %next = stablehlo.add %i, {one.name} : tensor<i32>""")
    result = body(Value("%x", x.shape))
    network.lines.append(f"stablehlo.return %next, {result.name} : tensor<i32>, {x.type} }}")
    return Value("%loop#1", x.shape)


def test_a_factor_that_a_loop_does_not_change_is_packed_before_it(croft):
    network = Network()
    x, w = network.input(network.numbers(9, 70)), network.input(network.numbers(70, 70) / 8)

    def body(x):
        return network.map("tanh", network.dot(x, w, "contracting_dims = [1] x [0]", x.shape))

    croft.check(network, loop(network, 5, x, body))
    graph = croft.call("dump", croft.model, "--target=x86-64-v3", "--after=pack")
    assert re.search(r"value %1\[.*= while", graph, re.S)
    assert "%1[" not in graph.partition("= while")[2]


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_a_short_loop_of_maps_is_one_kernel(croft, trips):
    network = Network()
    x, y = (network.input(network.numbers(37, 101)) for _ in range(2))
    result = loop(network, trips, x, lambda x: network.map("add", network.map("tanh", x), y))
    assert croft.check(network, network.map("multiply", result, y)) == ["map_3737"]


def test_channels_first_is_transposed_only_at_the_ends(croft):
    network = Network()
    x = network.input(network.numbers(2, 3, 9, 11))
    for features, size, groups in [(24, 5, 1), (24, 3, 24), (40, 1, 1), (40, 5, 40), (17, 1, 1)]:
        x = network.batch_norm(network.convolution(x, features, size, groups, 1), 1)
    kinds = [name.partition("_")[0] for name in croft.check(network, x)]
    assert kinds == ["map", *["contraction"] * 4, "pack", "contraction"]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("rows", "declared"), [(1, 1), (5, 5), (131, 131), (1, "?"), (7, "?"), (263, "?")]
)
def test_weights_are_packed_once_and_long_sums_run_in_parts(croft, rows, declared):
    network = Network()
    x = network.input(network.numbers(rows, 4500), (declared, 4500))
    croft.check(network, network.map("tanh", network.dense(x, 75)))
    kernels = croft.dispatched(network)
    assert [name.partition("_")[0] for name in kernels if not name.startswith("pack")] == [
        "contraction"
    ]


@pytest.mark.parametrize(
    ("types", "length", "steps"),
    [
        ((np.uint8, np.int8), 72, "18x4"),
        ((np.int8, np.uint8), 71, "18x4"),
        ((np.int8, np.int8), 72, "18x4"),
        ((np.uint8, np.uint8), 73, "19x4"),
        ((np.int16, np.int16), 72, "36x2"),
    ],
)
def test_narrow_integers_are_multiplied_exactly_several_at_once(croft, types, length, steps):
    network = Network()
    left, right = (
        network.random.integers(0, 1 << 16, shape).astype(kind)
        for shape, kind in zip([(19, length), (length, 53)], types, strict=True)
    )
    factors = [
        network.operation("convert", [each], "", each.shape, "i32")
        for each in (network.input(left), network.weight(right))
    ]
    result = network.dot(*factors, "contracting_dims = [1] x [0]", (19, 53), "i32")
    assert croft.check(network, result)[-1] == f"contraction_19x53_{steps}"
    np.testing.assert_array_equal(croft.run(network), left.astype(np.int32) @ right)


def test_values_that_feed_each_other_are_computed_in_one_kernel(croft):
    network = Network()
    a, b = (network.input(network.numbers(37, 101)) for _ in range(2))
    for _ in range(4):
        a = network.map("add", a, b)
        b = network.map("subtract", network.map("tanh", b), a)
    assert croft.check(network, network.map("multiply", a, b)) == ["map_3737"]


def test_a_dear_formula_is_worked_out_in_vectors_before_an_argmax(croft):
    croft.model.write_text("""
    func.func @main(%x: tensor<999xf32>, %low: tensor<f32>, %none: tensor<i32>) -> tensor<i32> {
      %logs = stablehlo.log %x : tensor<999xf32>
      %places = stablehlo.iota dim = 0 : tensor<999xi32>
      %0:2 = "stablehlo.reduce"(%logs, %places, %low, %none) ({
        ^bb0(%a: tensor<f32>, %i: tensor<i32>, %b: tensor<f32>, %j: tensor<i32>):
          %keep = stablehlo.compare GE, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
          %most = stablehlo.select %keep, %a, %b : tensor<i1>, tensor<f32>
          %place = stablehlo.select %keep, %i, %j : tensor<i1>, tensor<i32>
          stablehlo.return %most, %place : tensor<f32>, tensor<i32>
      }) {dimensions = array<i64: 0>}
        : (tensor<999xf32>, tensor<999xi32>, tensor<f32>, tensor<i32>) -> (tensor<f32>, tensor<i32>)
      return %0#1 : tensor<i32>
    }""")
    assert "value log(" in croft.call("dump", croft.model, "--after=fuse")


def test_a_long_chain_of_shared_values_fuses_without_being_copied(croft):
    network = Network()
    a, b = (network.input(network.numbers(37, 101)) for _ in range(2))
    for _ in range(60):
        a, b = b, network.map("subtract", b, a)
    assert croft.check(network, b) == ["map_3737"]


def test_results_of_one_stage_may_feed_both_a_product_and_a_sum(croft):
    network = Network()
    x = network.map("tanh", network.input(network.numbers(300, 64)))
    powers = network.map("exponential", x)
    sums = network.reduce_rows("add", x, 0)
    result = network.map("add", sums, network.dense(powers, 64))
    assert croft.check(network, result) == ["rows_1x300x64_64"]


def test_a_table_of_embeddings_is_marked_as_looked_up(croft):
    network = Network()
    row, zero = network.input(np.array(3, np.int32)), network.weight(np.array(0, np.int32))
    table = network.weight(network.numbers(50, 16))
    picked = network.operation("dynamic_slice", [table, row, zero], ", sizes = [2, 16]", (2, 16))
    croft.check(network, network.map("tanh", picked))
    plan = croft.call("dump", croft.model, "--after=plan")
    assert re.findall(r"(\d+) bytes, looked up", plan) == ["3200"]


def test_weights_that_few_rows_use_are_read_in_several_streams(croft):
    network = Network()
    x = network.input(network.numbers(2, 520))
    assert croft.check(network, network.dense(x, 300)) == ["contraction_2x300_130x4"]


@pytest.mark.parametrize(("size", "channel_axis"), [(3, 3), (5, 3), (3, 1)])
def test_windows_inside_an_image_and_on_its_border_agree(croft, size, channel_axis):
    network = Network()
    x = network.input(network.numbers(2, 35, 43, 35))
    result = network.convolution(x, 35, size, 35, channel_axis)
    assert [name.partition("_")[0] for name in croft.check(network, result)] == ["contraction"]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("rows", "widths"),
    [
        (50, (64, 32, 32)),
        (50, (5, 70, 1, 19)),
        # Threads share these rows, so a tile holds only some of each part.
        (1, (80000, 24, 50000)),
        (3, (80000, 24, 50000)),
        (3, (80001, 5, 50002)),
    ],
)
def test_a_concatenation_needs_masks_only_where_its_parts_meet(croft, rows, widths):
    network = Network()
    parts = [network.input(network.numbers(rows, width)) for width in widths]
    shape = (rows, sum(widths))
    croft.check(network, network.operation("concatenate", parts, ", dim = 1", shape))
    code = croft.call("dump", croft.model, "--target=x86-64-v3", "--after=llvm")
    assert ("masked" in code) == any(width % 8 for width in widths)


def test_depthwise_weights_are_turned_to_run_along_the_channels(croft):
    network = Network()
    x = network.convolution(network.input(network.numbers(1, 8, 9, 11)), 48, 1, 1, 1)
    croft.check(network, network.convolution(network.convolution(x, 48, 3, 48, 1), 16, 1, 1, 1))
    plan = croft.call("dump", croft.model, "--target=x86-64-v3", "--after=vectors")
    assert re.search(r"f32\[(3, 3|9), 48\] = compute", plan)


def test_long_rows_that_are_taken_far_apart_are_all_summed(croft):
    network = Network()
    x = network.input(network.numbers(1003, 601))
    product = network.dot(
        x, network.input(network.numbers(601)), "contracting_dims = [1] x [0]", (1003,)
    )
    assert croft.check(network, product) == ["contraction_1003_601"]


def test_a_window_over_a_dynamic_length_needs_no_guard(croft):
    croft.model.write_text("""
    func.func @main(%x: tensor<?xf32>, %zero: tensor<f32>) -> tensor<?xf32> {
      %0 = "stablehlo.reduce_window"(%x, %zero) ({
        ^bb0(%a: tensor<f32>, %b: tensor<f32>):
          %sum = stablehlo.add %a, %b : tensor<f32>
          stablehlo.return %sum : tensor<f32>
      }) {window_dimensions = array<i64: 3>, window_strides = array<i64: 2>}
        : (tensor<?xf32>, tensor<f32>) -> tensor<?xf32>
      return %0 : tensor<?xf32>
    }""")
    assert re.search(r"item %0\[[^,]*\]\n", croft.call("dump", croft.model, "--after=flatten"))


@pytest.mark.parametrize("stride", [2, 3, 4])
def test_short_strides_are_loaded_without_gathers(croft, stride):
    network = Network()
    x = network.input(network.numbers(5, 64 * stride))
    picked = network.operation("slice", [x], f"[0:5, {stride - 1}:{64 * stride}:{stride}]", (5, 64))
    croft.check(network, picked)
    assert "gather" not in croft.call("dump", croft.model, "--target=x86-64-v3", "--after=llvm")


def test_layers_share_their_executables_and_their_memory(croft):
    sizes = []
    for layers in (3, 12):
        network = Network()
        x = network.input(network.numbers(40, 48))
        for _ in range(layers):
            x = network.map("add", x, network.dense(network.softmax(network.dense(x, 96)), 48))
        croft.model.write_text(network.text(x))
        plan = croft.call("dump", croft.model, "--target=x86-64-v3", "--after=plan")
        sizes.append(
            (re.findall(r"^executable.*", plan, re.M), re.findall(r"allocate \w+ (\d+)", plan))
        )
    assert len(sizes[0][0]) == len(sizes[1][0]) > 0
    assert sizes[0][1] == sizes[1][1] != []
