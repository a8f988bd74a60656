"""A few hundred random graphs agree with ONNX Runtime, and calls that have no answer fail."""

import collections
import os

import cases
import differential
import pytest

DEVICES = os.environ.get("CROFT_TEST_DEVICES", "cpu reference").split()


@pytest.mark.parametrize("device", DEVICES)
def test_random_graphs_agree(croft, device, one_in):
    seeds = (range(1000, 2000) if device == "reference" else range(150))[::one_in]
    tally = collections.Counter()
    assert list(differential.faults(seeds, croft, [f"--device={device}"], tally)) == []
    assert tally["elements held to 1%"] > 0.9 * tally["elements"] > 0
    assert 0 < tally["both fail"] < tally["graphs"] / 4


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("text", "inputs", "message"),
    [
        ("(int64 a, int64 s) => (y) { y = Range(a, a, s) }", "i64=1 i64=0", "delta is 0"),
        ("(float a, float s) => (y) { y = Range(s, a, s) }", "f32=1 f32=-0", "delta is 0"),
        ("(float a, float s) => (y) { y = Range(s, a, s) }", "f32=nan f32=1", "not finite"),
        (
            '(float[n] x, float[1] s) => (y) { y = Resize(x, "", s) }',
            "2xf32=1 1xf32=nan",
            "positive",
        ),
        ('(float[n] x, float[1] s) => (y) { y = Resize(x, "", s) }', "2xf32=1 1xf32=0", "positive"),
        (
            "(float[2, n] x) => (y) <int64[1] r = {-1}> {"
            " n = Shape<start = 1>(x) s = Concat<axis = 0>(n, r) y = Reshape(x, s) }",
            "2x0xf32",
            "a computed entry of shape is 0",
        ),
        ("(float[1, n] x) => (y) { y = Multinomial(x) }", "1x0xf32", "0 classes"),
        ("(float[n] x, int64[2] s) => (y) { y = Reshape(x, s) }", "1xf32=1 2xi64=-1", "only one"),
        ("(float[n] x) => (y) { a, b, y = Split<num_outputs = 3>(x) }", "1xf32=1", "too short"),
        (
            "(int32[1, 2] i, float[8, 4] w_a, float[2, 4] w_p, float[4] w_g, float[4] w_b) => (y) {"
            ' y, m = com.microsoft.EmbedLayerNormalization(i, "", w_a, w_p, "", w_g, w_b) }',
            "1x2xi32=1,-1",
            "index -1 is outside",
        ),
        ("(float[n] x) => (y) { y = ArgMax(x) }", "0xf32", "an empty axis has no largest"),
        (
            "(float[1,1,n] x, float[1,1,3] w_k) => (y) { y = Conv(x, w_k) }",
            "1x1x2xf32",
            "too short",
        ),
        (
            '(float[n] x) => (y) <int64[1] s = {2}> { y = Resize(x, "", "", s) }',
            "0xf32",
            "an empty axis cannot be resized to 2",
        ),
    ],
)
def test_a_call_with_no_answer_fails(croft, device, text, inputs, message):
    flags = [f"--input={value}" for value in inputs.split()]
    path = cases.parse(text).save(croft.scratch)
    assert message in croft.refusal("run", path, f"--device={device}", *flags)
