"""Donated state is updated in place, and gives the results of calls that donate nothing."""

import os
import re
import subprocess
import sys

import croft
import numpy as np
import onnx
import onnxruntime
import pages
import pytest
from conftest import HERE
from harness import BUILD, ROOT, TARGET
from test_examples import save_onnx

pytestmark = pytest.mark.usefixtures("own_process")
HEADS, SIZE, WORDS = 2, 8, 11
WIDTH = HEADS * SIZE
CACHE = f"REAL[batch, {HEADS}, past, {SIZE}]"

# Each decoder looks its tokens up in `table`, and its first result is what attention gives.
SPLIT = f"""
    x = Gather(table, tokens)
    heads = Constant<value_ints = [0, 0, {HEADS}, {SIZE}]>()
    split = Reshape(x, heads)
    q = Transpose<perm = [0, 2, 1, 3]>(split)
    k = Neg(q)
    v = Abs(q)"""
ATTEND = """
    turned = Transpose<perm = [0, 1, 3, 2]>(keys)
    scores = MatMul(q, turned)
    shares = Softmax(scores)
    y = MatMul(shares, values)"""
LENGTHS = """
    total = Shape<start = 1>(mask)
    one = Constant<value_ints = [1]>()
    counts = ReduceSum<keepdims = 0>(mask, one)
    lasts = Sub(counts, one)
    last_keys = Cast<to = 6>(lasts)
    total32 = Cast<to = 6>(total)"""
DECODERS = {
    "concat": f"""({CACHE} past_keys, {CACHE} past_values) => (y, keys, values) {{ {SPLIT}
        keys = Concat<axis = -2>(past_keys, k)
        values = Concat<axis = -2>(past_values, v) {ATTEND} }}""",
    "merged": f"""({CACHE} past_keys, {CACHE} past_values, bool[1] use_cache)
        => (out, present_keys, present_values) {{ {SPLIT}
        out, present_keys, present_values = If(use_cache) <
            then_branch = later () => (y, keys, values) {{
                keys = Concat<axis = 2>(past_keys, k)
                values = Concat<axis = 2>(past_values, v) {ATTEND} }},
            else_branch = first () => (y, keys, values) {{
                keys = Identity(k)
                values = Identity(v) {ATTEND} }}> }}""",
    "attention": f"""({CACHE} past_keys, {CACHE} past_values) => (y, keys, values) {{ {SPLIT}
        y, keys, values = Attention(q, k, v, "", past_keys, past_values) }}""",
    "multi_head": f"""({CACHE} past_keys, {CACHE} past_values) => (y, keys, values) {{
        x = Gather(table, tokens)
        v = Abs(x)
        y, keys, values = com.microsoft.MultiHeadAttention<num_heads = {HEADS}, unidirectional = 1>(
            x, x, v, "", "", "", past_keys, past_values) }}""",
    "stacked": f"""(REAL[2, batch, {HEADS}, past, {SIZE}] past_both) => (y, both) {{
        x = Gather(table, tokens)
        y, both = com.microsoft.Attention<num_heads = {HEADS}, unidirectional = 1>(
            x, weights, biases, "", past_both) }}""",
    "grouped": f"""({CACHE} past_keys, {CACHE} past_values, int64[batch, total] mask)
        => (y, keys, values) {{ {LENGTHS}
        x = Gather(table, tokens)
        v = Abs(x)
        q = Concat<axis = 2>(x, v)
        y, keys, values = com.microsoft.GroupQueryAttention<
            num_heads = {2 * HEADS}, kv_num_heads = {HEADS}>(
            q, x, v, past_keys, past_values, last_keys, total32) }}""",
}
# As ONNX Runtime GenAI's builder declares it.
DECODERS["unsized"] = DECODERS["grouped"].replace(f"past, {SIZE}]", "past, size]")


class Decoder:
    """One of DECODERS, with ONNX Runtime's session of it."""

    def __init__(self, machine, folder, name, dtype):
        real = "float" if dtype == np.float32 else "float16"
        text = DECODERS[name].replace("(", "(int64[batch, length] tokens, ", 1)
        header = '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>'
        model = onnx.parser.parse_model(f"{header} g {text.replace('REAL', real)}")
        random = np.random.default_rng(0)
        shapes = {"table": (WORDS, WIDTH), "weights": (WIDTH, 3 * WIDTH), "biases": 3 * WIDTH}
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(random.uniform(-1, 1, shape).astype(dtype), weight)
            for weight, shape in shapes.items()
            if weight in text
        )
        self.name, self.dtype = f"{name}_{real}", dtype
        self.path = folder / f"{self.name}.onnx"
        onnx.save(model, self.path)
        machine.run("submit", self.path, f"--name={self.name}", TARGET, "--target=vulkan")
        self.session = onnxruntime.InferenceSession(self.path)
        self.names = [port.name for port in model.graph.input]
        self.pasts = [name for name in self.names if name.startswith("past")]

    def zeros(self, batch, length=0):
        stack = (2,) if self.pasts == ["past_both"] else ()
        return [np.zeros((*stack, batch, HEADS, length, SIZE), self.dtype) for _ in self.pasts]

    def feed(self, tokens, caches, seen):
        """`seen` tokens came before these."""
        offered = {
            "tokens": np.array(tokens),
            "use_cache": np.array([seen > 0]),
            "mask": np.ones((len(tokens), seen + len(tokens[0])), np.int64),
            **dict(zip(self.pasts, caches, strict=True)),
        }
        return {name: offered[name] for name in self.names}

    def assert_close(self, got, wanted):
        tolerance = 1e-5 if self.dtype == np.float32 else 4e-3
        for one, other in zip(got, wanted, strict=True):
            np.testing.assert_allclose(np.asarray(one), other, tolerance, tolerance, strict=True)


@pytest.fixture(scope="module")
def decoders(machine, tmp_path_factory):
    made = {}

    def decoder(name, dtype=np.float32):
        if (name, dtype) not in made:
            made[name, dtype] = Decoder(machine, tmp_path_factory.mktemp("state"), name, dtype)
        return made[name, dtype]

    return decoder


@pytest.fixture(params=["cpu", "vulkan"])
def device(request):
    return request.param


def draw_tokens(batch, length, seed):
    return np.random.default_rng(seed).integers(0, WORDS, (batch, length))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((name, np.float32) for name in DECODERS), ("concat", np.float16), ("grouped", np.float16)],
)
@pytest.mark.parametrize("batch", [1, 2])
def test_a_cache_grows_in_place_and_seldom_moves(decoders, device, name, dtype, batch):
    decoder = decoders(name, dtype)
    model = croft.load(decoder.name, device)
    assert model.state == {1 + n: 1 + n for n in range(len(decoder.pasts))}
    caches = wanted_caches = decoder.zeros(batch)
    seen, moves = 0, 0
    for step, length in enumerate([3] + [1] * 40):
        tokens = draw_tokens(batch, length, step)
        before = model.copied_bytes
        y, *caches = model.run(decoder.feed(tokens, caches, seen), donate=decoder.pasts)
        wanted, *wanted_caches = decoder.session.run(
            None, decoder.feed(tokens, wanted_caches, seen)
        )
        decoder.assert_close([y, *caches], [wanted, *wanted_caches])
        seen, moves = seen + length, moves + (model.copied_bytes > before)
    assert moves <= 7
    assert model.copied_bytes <= 3 * sum(cache.nbytes for cache in wanted_caches)


@pytest.mark.parametrize("name", ["concat", "grouped"])
def test_a_cache_that_is_not_donated_stays_as_it_was(decoders, device, name):
    decoder = decoders(name)
    model = croft.load(decoder.name, device)
    _, *caches = model.run(decoder.feed([[1, 2, 3, 4]] * 2, decoder.zeros(2), 0), donate=[1, 2])
    copies = [cache.numpy() for cache in caches]
    # Two continuations of one prefix, which has room for the tokens of either.
    branches = [model.run(decoder.feed([[t]] * 2, caches, 4), keep=[1, 2]) for t in (5, 6)]
    assert model.copied_bytes == 2 * sum(copy.nbytes for copy in copies)
    for token, results in zip((5, 6), branches, strict=True):
        wanted = decoder.session.run(None, decoder.feed([[token]] * 2, copies, 4))
        decoder.assert_close(results, wanted)
    np.testing.assert_array_equal([cache.numpy() for cache in caches], copies)


def test_a_truncated_cache_goes_on_from_its_prefix_and_reserves_room(decoders, device):
    decoder = decoders("concat")
    model = croft.load(decoder.name, device)
    caches = [model.device.put(zeros) for zeros in decoder.zeros(2, 9)]
    tokens = draw_tokens(2, 12, 0)
    for kept, new in ((0, tokens[:, :8]), (5, tokens[:, 8:])):
        for cache in caches:
            cache.truncate(kept, axis=-2)
        prefix = [cache.numpy() for cache in caches]
        y, *caches = model.run(decoder.feed(new, caches, kept), donate=decoder.pasts)
        decoder.assert_close(
            [y, *caches], decoder.session.run(None, decoder.feed(new, prefix, kept))
        )
    assert caches[0].shape == (2, HEADS, 9, SIZE)
    assert model.copied_bytes == 0
    with pytest.raises(croft.InvalidError, match="cannot be truncated to 10 along axis 2"):
        caches[0].truncate(10, axis=2)
    caches[0].truncate(4, axis=2)
    with pytest.raises(croft.InvalidError, match="spare room along another axis"):
        caches[0].truncate(4, axis=3)


def test_a_shared_buffer_takes_sequences_of_different_lengths_in_place(decoders, device):
    """What lies past a sequence's end in a donated buffer stays there, and is never attended to."""
    decoder = decoders("grouped")
    model = croft.load(decoder.name, device)
    lengths = np.array([5, 2])
    known = (np.arange(20) < lengths[:, None])[:, None, :, None]
    random = np.random.default_rng(0)
    wanted_caches = [
        zeros + known * random.random(zeros.shape, "f4") for zeros in decoder.zeros(2, 20)
    ]
    caches = [model.device.put(np.where(known, cache, np.nan)) for cache in wanted_caches]
    for step in range(15):
        lengths += 1
        mask = {"mask": (np.arange(lengths[0]) < lengths[:, None]).astype(np.int64)}
        tokens = draw_tokens(2, 1, step)
        y, *caches = model.run(decoder.feed(tokens, caches, 0) | mask, donate=decoder.pasts)
        wanted, *wanted_caches = decoder.session.run(
            None, decoder.feed(tokens, wanted_caches, 0) | mask
        )
        known = (np.arange(20) < lengths[:, None])[:, None, :, None]
        decoder.assert_close(
            [y, *caches], [wanted, *(np.where(known, c, np.nan) for c in wanted_caches)]
        )
    assert model.copied_bytes == 0


@pytest.mark.parametrize("name", ["concat", "merged", "grouped"])
def test_a_failed_call_leaves_the_cache_whole_and_with_its_caller(decoders, device, name):
    decoder = decoders(name)
    model = croft.load(decoder.name, device)
    caches = decoder.zeros(2)
    for seen, tokens in ((0, [[1, 2, 3]] * 2), (3, [[4]] * 2)):
        _, *caches = model.run(decoder.feed(tokens, caches, seen), donate=decoder.pasts)
    copies, copied = [cache.numpy() for cache in caches], model.copied_bytes
    feed = decoder.feed([[5], [6]], caches, 4)
    failures = [
        ("index 11 is outside", feed | {"tokens": np.array([[5], [WORDS]])}, None),
        ("result 0 is", feed, {0: np.zeros(1, np.float32)}),
    ]
    if "mask" in feed:  # which would put the new token in the place of the first
        failures += [("seqlens_k holds -1", feed | {"mask": 0 * feed["mask"]}, None)]
    for message, inputs, out in failures:
        with pytest.raises(croft.Error, match=message):
            model.run(inputs, out=out, donate=decoder.pasts)
        np.testing.assert_array_equal([cache.numpy() for cache in caches], copies)
    wanted = decoder.session.run(None, decoder.feed([[5], [6]], copies, 4))
    decoder.assert_close(model.run(feed, donate=decoder.pasts), wanted)
    assert model.copied_bytes == copied


def test_a_position_that_a_failed_check_made_up_is_not_written(machine, tmp_path, device):
    save_onnx(
        tmp_path / "model.onnx",
        """(float[6, 4] cache, float[1, 4] new, int64[3, 1] slots, int64[1] slot) => (updated) {
            position = Gather(slots, slot)
            updated = ScatterND(cache, position, new)
        }""",
    )
    machine.run("submit", tmp_path / "model.onnx", "--name=slots", TARGET, "--target=vulkan")
    model = croft.load("slots", device)
    wanted, new = np.ones((6, 4), np.float32), np.zeros((1, 4), np.float32)
    cache = model.device.put(wanted)
    with pytest.raises(croft.InvalidError, match="index 3 is outside"):
        model.run([cache, new, [[3], [4], [5]], [3]], donate=[0])
    [cache] = model.run([cache, new, [[3], [4], [5]], [1]], donate=[0])
    wanted[4] = 0
    np.testing.assert_array_equal(cache, wanted)
    assert model.copied_bytes == 0


def test_a_gpu_does_not_wait_for_each_layers_check_of_its_lengths(machine, decoders):
    plan = machine.run("dump", decoders("grouped").path, "--after=plan", "--target=vulkan")
    states = re.findall("^state .*", plan, re.M)
    assert len(states) == 2
    assert not any("awaits checks" in state for state in states)


@pytest.fixture
def load(machine, state_model, device):
    return lambda function: croft.load(state_model, device, function=function)


def updated(function, cache, new, at):
    """What a function of state.mlir with a cache of fixed size gives."""
    after = cache.copy()
    if function != "branch" or at != 1:
        after[:, 0 if function == "loop" else at : at + 1] = new
    if function == "accumulate":
        after[:, at] += cache[:, at]
    return after, {"sum_before": cache, "sum_changes": after - cache}.get(function, after).sum()


IN_PLACE = ["slice", "scatter", "loop", "layers", "scan", "branch", "accumulate", "sum_before"]


@pytest.mark.parametrize("function", IN_PLACE)
def test_no_part_of_a_cache_of_fixed_size_goes_through_working_memory(machine, function):
    plan = machine.run(
        "dump", HERE / "state.mlir", f"--function={function}", "--after=plan", TARGET
    )
    assert re.findall(r"^work (\w+)", plan, re.M) == ["b0"]
    assert all(int(length) < 64 * 3 * 4 for length in re.findall(r" b0\[\w+ \+(\w+)\]", plan))


@pytest.mark.parametrize("function", [*IN_PLACE, "sum_changes"])
def test_a_cache_of_fixed_size_is_written_in_place_unless_its_old_elements_are_needed(
    load, function
):
    model = load(function)
    assert model.state == ({} if function == "sum_changes" else {0: 0})
    wanted = np.arange(2 * 64 * 3, dtype=np.int32).reshape(2, 64, 3)
    cache = model.device.put(wanted)
    for at in (0, 1, 40, 63):
        new = np.full((2, 1, 3), -at - 1, np.int32)
        before = wanted
        wanted, wanted_sum = updated(function, before, new, at)
        undonated = model(cache, new, at)
        np.testing.assert_array_equal(cache.numpy(), before)
        copied = model.copied_bytes
        cache, total = model.run([cache, new, at], keep=[0], donate=[0])
        assert model.copied_bytes == copied
        assert total == undonated[1] == wanted_sum
        np.testing.assert_array_equal([cache.numpy(), undonated[0]], [wanted, wanted])
    assert model.copied_bytes == 4 * wanted.nbytes * len(model.state)


def numbers(length):
    return np.arange(2 * length * 3, dtype=np.int32).reshape(2, length, 3)


def test_state_that_passes_through_is_not_copied(load):
    model = load("keep")
    [kept] = model.run([model.device.put(numbers(5))], donate=[0])
    np.testing.assert_array_equal(kept.numpy(), numbers(5))
    assert model.copied_bytes == 0


@pytest.mark.parametrize("donate", [(), (0,)])
@pytest.mark.parametrize(("function", "sign"), [("negate", -1), ("keep", 1)])
def test_other_models_see_no_spare_room(load, function, sign, donate):
    append, model = load("append"), load(function)
    cache, _ = append.run([numbers(4), numbers(2)], donate=[0])
    wanted = np.concatenate([numbers(4), numbers(2)], 1)
    np.testing.assert_array_equal(model.run([cache], donate=donate)[0], sign * wanted)


def test_a_donated_array_is_gone_and_numpys_is_never_written(load):
    model = load("slice")
    host, new = numbers(64), numbers(1)
    first, _ = model.run([host, new, 3], donate=[0])
    np.testing.assert_array_equal(host, numbers(64))
    second, _ = model.run([first, new, 4], donate=[0])
    for use in (first.numpy, lambda: model(first, new, 4), lambda: first.truncate(1, 1)):
        with pytest.raises(croft.InvalidError, match="was donated to a call"):
            use()
    out = np.zeros_like(host)
    model.run([second, new, 5], out={0: out}, donate=[0])
    host[:, 3:6] = new
    np.testing.assert_array_equal(out, host)
    with pytest.raises(croft.InvalidError, match="no input 'past' to donate"):
        model.run([host, new, 3], donate=["past"])


@pytest.mark.parametrize("donate", [[0], [1], [0, 1]])
def test_a_donated_array_cannot_be_two_inputs(load, donate):
    model = load("append")
    cache = model.device.put(numbers(2))
    with pytest.raises(croft.InvalidError, match="inputs 0 and 1 are the same buffer"):
        model.run([cache, cache], donate=donate)
    np.testing.assert_array_equal(model(cache, cache)[0], np.tile(numbers(2), (1, 2, 1)))


DISCRETE_GPU = """
import os, croft, numpy as np, pytest
append, negate = (croft.load("state", "vulkan", function=name) for name in ("append", "negate"))
tokens = np.arange(2 * 9 * 3, dtype=np.int32).reshape(2, 9, 3)
cache = tokens[:, :0]
for length in range(1, 9):
    cache, _ = append.run([cache, tokens[:, length - 1 : length]], donate=[0])
    np.testing.assert_array_equal(cache.numpy(), tokens[:, :length])
    np.testing.assert_array_equal(negate(cache), -tokens[:, :length])
os.environ["LOSE_DEVICE"] = "1"
with pytest.raises(croft.Error, match="device was lost"):
    append.run([cache, tokens[:, 8:]], donate=[0])
del os.environ["LOSE_DEVICE"]
with pytest.raises(croft.Error, match="contents were lost"):
    append.run([cache, tokens[:, 8:]], donate=[0])
np.testing.assert_array_equal(append.run([tokens[:, :8], tokens[:, 8:]], donate=[0])[0], tokens)
"""


@pytest.mark.usefixtures("state_model")
def test_a_cache_grows_in_memory_that_the_host_cannot_see_until_the_gpu_is_reset():
    environment = {**os.environ, "LD_LIBRARY_PATH": str(BUILD / "tests/vulkan/separate_memory")}
    subprocess.run([sys.executable, "-c", DISCRETE_GPU], env=environment, check=True)


C_PROGRAM = """#include <croft.h>
#include <stdio.h>
int main(void) {
    CroftDevice *device;
    CroftModel *model;
    CroftError error;
    float logits[16];
    CroftTensor keys = {CROFT_F32, 4, {1, 2, 0, 8}}, values = keys;
    if (croft_device_open(NULL, &device, &error) ||
        croft_model_open(device, "decoder", NULL, &model, &error)) {
        return 1;
    }
    for (int64_t word = 0; word < 5; word++) {
        CroftTensor token = {CROFT_I64, 2, {1, 1}, &word, sizeof word};
        EXAMPLE
    }
    printf("%d", (int)keys.dims[2]);
}"""


def test_the_manuals_examples_grow_a_cache(machine, decoders, tmp_path):
    machine.run("submit", decoders("concat").path, "--name=decoder", TARGET)
    growing, reserving = pages.blocks("docs/state", "python")
    exec(growing, names := {"croft": croft, "np": np})
    assert names["cache"][0].shape == (1, HEADS, 5, SIZE)
    exec(reserving, names)
    assert names["cache"][0].shape == (1, HEADS, 0, SIZE)

    [example] = pages.blocks("docs/state", "c")
    (tmp_path / "main.c").write_text(C_PROGRAM.replace("EXAMPLE", example))
    flags = f"-I'{ROOT}/runner/library' -L'{BUILD}' -Wl,-rpath,'{BUILD}' -lcroft"
    script = f"LD_PRELOAD= cc -Wall -Werror main.c {flags} && ./a.out"
    assert pages.shell(machine, script, tmp_path) == "5"
