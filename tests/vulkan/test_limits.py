"""What the baseline target lacks is emulated exactly, or refused by name."""

import re
import subprocess

import numpy as np
import pytest
from vulkan_programs import (
    attention,
    dot,
    function,
    scatter,
    sum_along,
    tensor,
    type_of,
    whole_numbers,
)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.int16, np.float16])
def test_narrow_elements_leave_their_neighbours_alone(vulkan, target, dtype):
    whole, part = whole_numbers(103, dtype=dtype), whole_numbers(37, dtype=dtype)
    arguments = [type_of(whole), type_of(part), "tensor<i32>"]
    body = f"""%result = stablehlo.dynamic_update_slice %a0, %a1, %a2
        : ({", ".join(arguments)}) -> {type_of(whole)}"""
    result = vulkan.run(
        function(arguments, type_of(whole), body), whole, part, np.int32(13), target=target
    )
    np.testing.assert_array_equal(result, np.concatenate([whole[:13], part, whole[50:]]))


def test_64_bit_integers_are_exact_on_the_baseline(vulkan):
    values = np.array([2**63 - 1, -(2**62) - 12345, 2**40 + 1, 7])
    each = type_of(values)
    body = f"%square = stablehlo.multiply %a0, %a0 : {each}\n"
    body += f"%result = stablehlo.add %square, %a0 : {each}"
    result = vulkan.run(function([each], each, body), values)
    np.testing.assert_array_equal(result, values * values + values)


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("subgroup=24", "subgroup must be a power of two from 2 to 128"),
        ("matrix=16", "+matrix needs +subgroup"),
        ("subgroup=2", "lacks subgroup=2"),
    ],
)
def test_a_size_of_subgroup_or_matrix_that_cannot_work_is_named(vulkan, addition, message):
    text = sum_along(tensor([500]), [0], "tensor<f32>")
    done = vulkan.call(text, [whole_numbers(500), np.float32(0)], f"--target=vulkan+{addition}")
    assert done.returncode != 0
    assert message in done.stderr


def test_f64_is_not_narrowed(vulkan):
    values = np.array([1.0, 2.0**-40])
    text = sum_along(type_of(values), [0], "tensor<f64>", "f64")
    assert vulkan.run(text, values, np.float64(0)) == 1 + 2.0**-40


@pytest.mark.parametrize("size", [200_003, "?"])
def test_a_sum_of_more_steps_than_an_invocation_may_take(vulkan, size):
    values = whole_numbers(200_003) + 1
    text = sum_along(tensor([size]), [0], "tensor<f32>")
    assert vulkan.run(text, values, np.float32(0)) == values.sum()


@pytest.mark.parametrize("size", [100_001, "?"])
def test_a_scatter_of_more_steps_than_an_invocation_may_take(vulkan, size):
    places = whole_numbers(100_001, 1, dtype=np.int32) + 2
    updates = np.arange(100_001, dtype=np.int32) % 7
    expected = [1 + updates[places[:, 0] == place].sum() for place in range(5)]
    result = vulkan.run(scatter(5, size, "i32"), np.ones(5, np.int32), places, updates)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(("rows", "steps"), [(1, 3_000_000), (8, 3_000_003), (16, 50)])
def test_a_product_of_more_steps_than_an_invocation_may_take(vulkan, rows, steps):
    left, right = whole_numbers(rows, steps), whole_numbers(steps, rows)
    text = dot(tensor("??"), tensor("??"), tensor("??"), "contracting_dims = [1] x [0]")
    np.testing.assert_array_equal(vulkan.run(text, left, right), left @ right)
    assert (vulkan.dispatches() == ["contraction"]) == (steps == 50)


def test_sums_of_rows_that_are_longer_than_an_invocation_may_take(vulkan):
    values = whole_numbers(3, 2_500_001)
    result = vulkan.run(sum_along(tensor("??"), [1], tensor("?")), values, np.float32(0))
    np.testing.assert_array_equal(result, values.sum(1))


def test_attention_over_more_keys_than_an_invocation_may_take(vulkan):
    q, k = whole_numbers(1, 16, 8) / 8, whole_numbers(1, 600_000, 8)
    mask = np.zeros((16, 600_000), np.float32)
    result = vulkan.run(attention(1, 16, "?", 8, 8, False), q, k, k, mask)
    shares = np.exp((q[0] @ k[0].T).astype(np.float64))
    np.testing.assert_allclose(result[0], shares / shares.sum(1, keepdims=True) @ k[0], 1e-3, 1e-3)
    assert vulkan.dispatches()[-2:] == ["attention", "reduce"]


def test_a_target_with_fewer_bindings_and_invocations_demands_no_more(vulkan):
    each, target = tensor([64]), "vulkan+bindings=4+invocations=128"
    inputs = [whole_numbers(64) + number for number in range(7)]
    body = f"""%result = stablehlo.concatenate {", ".join(f"%a{i}" for i in range(7))}, dim = 0
        : ({", ".join([each] * 7)}) -> {tensor([448])}"""
    result = vulkan.run(function([each] * 7, tensor([448]), body), *inputs, target=target)
    np.testing.assert_array_equal(result, np.concatenate(inputs))
    assert vulkan.croft("submit", vulkan.model, "--name=m", f"--target={target}").returncode == 0
    shown = vulkan.croft("show", "m", "--json").stdout
    assert set(re.findall(r'"demands": *"([^"]*)"', shown)) == {target}


def test_positions_past_32_bits_are_refused(vulkan):
    each = tensor([2**32], "i64")
    body = f"""%places = stablehlo.iota dim = 0 : {each}
        %result = stablehlo.reduce(%places init: %a0) applies stablehlo.add
        across dimensions = [0] : ({each}, tensor<i64>) -> tensor<i64>"""
    done = vulkan.call(function(["tensor<i64>"], "tensor<i64>", body), [np.int64(0)])
    assert done.returncode == 1
    assert "positions, and the limit is" in done.stderr


def test_more_workgroups_than_one_row_of_the_grid(vulkan):
    values = whole_numbers(65_537 * 256 + 3, dtype=np.int8)
    each = type_of(values)
    result = vulkan.run(function([each], each, f"%result = stablehlo.negate %a0 : {each}"), values)
    assert np.array_equal(result, -values)


def test_tensors_past_the_limit_of_a_binding_are_read_and_written(vulkan):
    values = whole_numbers(300, 500)
    result = tensor([500, 300])
    body = f"%result = stablehlo.transpose %a0, dims = [1, 0] : ({type_of(values)}) -> {result}"
    text = function([type_of(values)], result, body)
    turned = vulkan.run(text, values, target="vulkan+binding_bytes=262144")
    np.testing.assert_array_equal(turned, values.T)


def test_a_table_over_128_mib(vulkan):
    table, vector = whole_numbers(33_000, 1024), whole_numbers(1024)
    text = dot(type_of(table), type_of(vector), tensor([33_000]), "contracting_dims = [1] x [0]")
    np.testing.assert_array_equal(vulkan.run(text, table, vector), table @ vector)


def test_more_operands_than_any_kernel_has_bindings(vulkan):
    parts = [whole_numbers(2, 1 + number) for number in range(70)]
    expected = np.concatenate(parts, 1)
    types = [type_of(part) for part in parts]
    body = f"""%result = stablehlo.concatenate {", ".join(f"%a{n}" for n in range(70))}, dim = 1
        : ({", ".join(types)}) -> {type_of(expected)}"""
    result = vulkan.run(function(types, type_of(expected), body), *parts)
    np.testing.assert_array_equal(result, expected)


def test_a_result_that_is_stored_beside_another_takes_a_binding(vulkan):
    """Each layer's sine is used only within the kernel, but is written with its cosine."""
    values = whole_numbers(33)
    each, layers = type_of(values), 8
    lines, expected = ["%zero = stablehlo.constant dense<0.0> : tensor<f32>"], []
    x = values.astype(np.float64)
    for n in range(layers):
        lines.append(f"""%sine{n} = stablehlo.sine %a{n} : {each}
            %cosine{n} = stablehlo.cosine %a{n} : {each}
            %top{n} = stablehlo.reduce(%sine{n} init: %zero) applies stablehlo.maximum
                across dimensions = [0] : ({each}, tensor<f32>) -> tensor<f32>
            %wide{n} = stablehlo.broadcast_in_dim %top{n}, dims = [] : (tensor<f32>) -> {each}
            %a{n + 1} = stablehlo.add %sine{n}, %wide{n} : {each}""")
        expected.append(np.cos(x))
        x = np.sin(x) + np.sin(x).max()
    names = ", ".join(f"%cosine{n}" for n in range(layers))
    result = tensor([33 * layers])
    lines.append(f"""%joined:{layers} = stablehlo.optimization_barrier {names}
        : {", ".join([each] * layers)}
        %result = stablehlo.concatenate {", ".join(f"%joined#{n}" for n in range(layers))}, dim = 0
        : ({", ".join([each] * layers)}) -> {result}""")
    vulkan.model.write_text(function([each], result, "\n".join(lines)))
    plan = vulkan.croft("dump", vulkan.model, "--target=vulkan+bindings=8").stdout
    assert max(line.count("[") for line in plan.splitlines()) <= 8
    got = vulkan.run(vulkan.model.read_text(), values, target="vulkan+bindings=8")
    np.testing.assert_allclose(got, np.concatenate(expected), atol=1e-5)


def test_a_machine_with_no_driver_says_so(vulkan):
    vulkan.model.write_text(sum_along(tensor([2]), [0], "tensor<f32>"))
    inputs = ["--input=2xf32", "--input=f32"]
    done = vulkan.croft(
        "run", vulkan.model, "--device=vulkan", *inputs, VK_ICD_FILENAMES="none.json"
    )
    assert done.returncode == 1
    assert "no Vulkan 1.1 driver" in done.stderr


def test_a_listing_assembles_into_its_module(vulkan):
    values = whole_numbers(5, 300, dtype=np.int64)
    vulkan.run(sum_along(type_of(values), [1], tensor([5], "i64"), "i64"), values, np.int64(0))
    [listing] = vulkan.folder.glob("dump/*.spvasm")
    again = vulkan.folder / "again.spv"
    subprocess.run(["spirv-as", "--preserve-numeric-ids", listing, "-o", again], check=True)
    header = 20
    assert again.read_bytes()[header:] == listing.with_suffix(".spv").read_bytes()[header:]


def test_a_scan_of_any_length_is_not_refused_for_its_unused_levels(vulkan):
    values, each = whole_numbers(5000), tensor("?")
    body = f"""%zero = stablehlo.constant dense<0.0> : tensor<f32>
        %size = stablehlo.get_dimension_size %a0, dim = 0 : ({each}) -> tensor<i32>
        %one = stablehlo.constant dense<1> : tensor<1xi32>
        %none = stablehlo.constant dense<0> : tensor<1xi32>
        %window = stablehlo.reshape %size : (tensor<i32>) -> tensor<1xi32>
        %low = stablehlo.subtract %window, %one : tensor<1xi32>
        %both = stablehlo.concatenate %low, %none, dim = 0
            : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
        %padding = stablehlo.reshape %both : (tensor<2xi32>) -> tensor<1x2xi32>
        %result = stablehlo.custom_call @stablehlo.dynamic_reduce_window(
            %a0, %zero, %window, %one, %one, %one, %padding) {{called_computations = [@add]}}
            : ({each}, tensor<f32>, {"tensor<1xi32>, " * 4}tensor<1x2xi32>) -> {each}"""
    add = function(
        ["tensor<f32>"] * 2, "tensor<f32>", "%result = stablehlo.add %a0, %a1 : tensor<f32>"
    )
    text = function([each], each, body) + add.replace("@main", "private @add")
    np.testing.assert_array_equal(vulkan.run(text, values), values.cumsum())


def test_every_f16_is_rounded_after_each_operation(vulkan, target):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    others = np.random.default_rng(0).permutation(values)
    each = type_of(values)
    body = f"%product = stablehlo.multiply %a0, %a1 : {each}\n"
    body += f"%result = stablehlo.subtract %product, %a0 : {each}"
    with np.errstate(all="ignore"):
        expected = values * others - values
    result = vulkan.run(function([each, each], each, body), values, others, target=target)
    np.testing.assert_array_equal(result, expected)
