"""Attention as JAX and PyTorch spell it in StableHLO, on every target that this CPU runs."""

import re

import numpy as np
import pytest
from network import Network

BATCH = "batching_dims = [0] x [0], contracting_dims ="


def kinds(kernels):
    return {name.partition("_")[0] for name in kernels}


def is_bounded(croft):
    """Whether the last key depends on the query."""
    return re.search(r"end of keys .*\bi\d", croft.call("dump", croft.model, "--after=attention"))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("length", "declared"), [(128, 128), (101, 101), (601, 601), (1, "?"), (17, "?"), (150, "?")]
)
def test_attention_keeps_its_scores_inside_one_kernel(croft, length, declared):
    network = Network()
    q, k, v = (network.input(network.numbers(8, length, 24), (8, declared, 24)) for _ in range(3))
    batch = "batching_dims = [0] x [0], contracting_dims = [2] x"
    scores = network.dot(q, k, f"{batch} [2]", (8, declared, declared))
    kernels = croft.check(network, network.dot(network.softmax(scores), v, f"{batch} [1]", q.shape))
    assert kinds(kernels) == (
        {"attention"} if declared != "?" else {"attention", "decode", "reduce"}
    )


def masked_attention(network, length, declared, keep):
    """Three heads share each of four heads of keys. `keep` masks the scores."""
    q = network.input(network.numbers(4, length, 3, 24), (4, declared, 3, 24))
    k, v = (network.input(network.numbers(4, length, 24), (4, declared, 24)) for _ in range(2))
    batch = "batching_dims = [0] x [0], contracting_dims = [3] x"
    scores = keep(network.dot(q, k, f"{batch} [2]", (4, declared, 3, declared)))
    return network.dot(network.softmax(scores), v, f"{batch} [1]", q.shape)


@pytest.mark.parametrize("length", [65, 128, 203, 563])
def test_causal_attention_leaves_out_the_keys_ahead(croft, length):
    network = Network()

    def keep(scores):
        query, key = (network.emit(f"iota dim = {n} : RESULT", scores.shape, "i32") for n in (1, 3))
        seen = network.operation("compare LE,", [key, query], "", scores.shape, "i1")
        lowest = network.spread(network.weight(np.float32(-1e30)), [], scores)
        return network.operation("select", [seen, scores, lowest], "", scores.shape)

    kernels = croft.check(network, masked_attention(network, length, length, keep))
    assert "attention" in kinds(kernels) <= {"attention", "reduce"}
    assert is_bounded(croft)


@pytest.mark.parametrize(("length", "declared"), [(150, 150), (150, "?"), (3, "?")])
def test_a_mask_from_data_may_have_gaps_and_rows_with_no_key(croft, length, declared):
    network = Network()
    ends = network.random.integers(1, length + 1, (length, 1)) // 2
    ends[: length // 2], ends[-1] = 2, 0
    seen = (np.arange(length) < ends) & (network.numbers(length, length) < 1)
    mask = np.where(seen, network.numbers(*seen.shape), np.finfo(np.float32).min)

    def keep(scores):
        given = network.input(mask, (declared, declared))
        return network.map("add", scores, network.spread(given, [1, 3], scores))

    croft.check(network, masked_attention(network, length, declared, keep))
    assert is_bounded(croft)


@pytest.mark.sweep
@pytest.mark.parametrize("transposed", ["", "k", "kv"])
@pytest.mark.parametrize(("heads", "keys"), [(1, 7), (3, 1100), (7, 530)])
def test_one_token_streams_a_cache_of_any_layout(croft, heads, keys, transposed):
    network = Network()
    q = network.input(network.numbers(2, heads, 21))
    k = network.input(network.numbers(*((2, 21, keys) if "k" in transposed else (2, keys, 21))))
    v = network.input(network.numbers(*((2, 75, keys) if "v" in transposed else (2, keys, 75))))
    scores = network.dot(q, k, f"{BATCH} [2] x [{2 - ('k' in transposed)}]", (2, heads, keys))
    dimensions = f"{BATCH} [2] x [{1 + ('v' in transposed)}]"
    kernels = croft.check(
        network, network.dot(network.softmax(scores), v, dimensions, (2, heads, 75))
    )
    assert kinds(kernels) == ({"decode", "reduce"} if keys > 512 else {"decode"})


def select(network, condition, x, number):
    other = network.spread(network.weight(np.float32(number)), [], x)
    return network.operation("select", [condition, x, other], "", x.shape)


def safe_softmax(network, scores, _):
    """PyTorch's: zeros where no score is above -infinity."""
    lowest = network.spread(network.weight(np.float32(-np.inf)), [], scores)
    seen = network.operation("compare NE,", [scores, lowest], "", scores.shape, "i1")
    start = network.emit("constant dense<false> : RESULT", (), "i1")
    text = f"""reduce({seen.name} init: {start.name}) applies stablehlo.or
        across dimensions = [2] : ({seen.type}, {start.type}) -> RESULT"""
    rows = network.emit(text, scores.shape[:2], "i1")
    spread = network.operation("broadcast_in_dim", [rows], ", dims = [0, 1]", scores.shape, "i1")
    return select(network, spread, network.softmax(scores), 0)


def softmax_where(network, scores, seen):
    """JAX's, with `where`."""
    most = network.reduce_rows("maximum", select(network, seen, scores, -np.inf), -np.inf)
    powers = network.map("exponential", network.map("subtract", scores, most))
    total = network.reduce_rows("add", select(network, seen, powers, 0), 0)
    return select(network, seen, network.map("divide", powers, total), 0)


def softmax_of_other_keys(network, scores, _):
    """No softmax: its maximum is right, but it divides by the sum of other numbers."""
    most = network.reduce_rows("maximum", scores, -np.inf)
    powers = network.map("exponential", network.map("subtract", scores, most))
    total = network.reduce_rows("add", network.map("multiply", powers, powers), 0)
    return network.map("divide", powers, total)


@pytest.mark.parametrize("weigh", [safe_softmax, softmax_where, softmax_of_other_keys])
def test_what_follows_the_softmax_keeps_its_meaning(croft, weigh):
    network = Network()
    q, k = (network.input(network.numbers(2, 70, 8)) for _ in range(2))
    scores = network.dot(q, k, f"{BATCH} [2] x [2]", (2, 70, 70))
    flags = network.numbers(2, 70, 70)
    flags[:, 5] = 1 if weigh is softmax_of_other_keys else -1
    zeros = network.spread(network.weight(np.float32(0)), [], scores)
    seen = network.operation("compare GT,", [network.input(flags), zeros], "", scores.shape, "i1")
    weights = weigh(network, select(network, seen, scores, -np.inf), seen)
    kernels = croft.check(network, network.dot(weights, k, f"{BATCH} [2] x [1]", q.shape))
    assert ("attention" in kinds(kernels)) == (weigh is not softmax_of_other_keys)


@pytest.mark.parametrize(("element", "tolerance"), [("f16", 4e-3), ("bf16", 3e-2)])
def test_a_softmax_in_16_bits_is_one_kernel_too(croft, element, tolerance):
    """As Flax writes it: every step rounds."""
    network = Network()
    q, k = (network.input(network.numbers(2, 70, 8, scale=0.5)) for _ in range(2))
    scores = network.dot(q, k, f"{BATCH} [2] x [2]", (2, 70, 70))
    result = network.dot(network.softmax(scores), k, f"{BATCH} [2] x [1]", q.shape)
    body = network.text(result).replace("@main", "private @narrow").replace("f32", element)
    lowest = {"f16": "0xFC00", "bf16": "0xFF80"}[element]
    body = body.replace('"0x000080ff"', lowest).replace('"0x00000000"', "0.0")
    narrow = q.type.replace("f32", element)
    croft.model.write_text(f"""{body}
        func.func @main(%q: {q.type}, %k: {q.type}) -> {q.type} {{
            %a = stablehlo.convert %q : ({q.type}) -> {narrow}
            %b = stablehlo.convert %k : ({q.type}) -> {narrow}
            %c = func.call @narrow(%a, %b) : ({narrow}, {narrow}) -> {narrow}
            %d = stablehlo.convert %c : ({narrow}) -> {q.type}
            return %d : {q.type} }}""")
    expected = croft.run(network, "--device=reference")
    np.testing.assert_allclose(croft.run(network), expected, 0, tolerance)
    (croft.folder / "tolerances.txt").write_text(f"{tolerance}\n")  # for the emulator
    assert kinds(croft.dispatched(network)) == {"map", "attention"}
