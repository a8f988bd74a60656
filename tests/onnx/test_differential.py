"""A few hundred random graphs agree with ONNX Runtime, and calls that have no answer fail."""

import collections
import os

import cases
import differential
import pytest

DEVICES = os.environ.get("CROFT_TEST_DEVICES", "cpu reference").split()


@pytest.mark.parametrize("device", DEVICES)
def test_random_graphs_agree(croft, device):
    seeds = range(1000, 2000) if device == "reference" else range(150)
    tally = collections.Counter()
    assert list(differential.faults(seeds, croft, [f"--device={device}"], tally)) == []
    assert tally["elements held to 1%"] > 0.9 * tally["elements"] > 0
    assert 0 < tally["both fail"] < tally["graphs"] / 4


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("text", "inputs", "message"),
    [
        ("(int64 a, int64 s) => (y) { y = Range(a, a, s) }", "i64=1 i64=0", "step is zero"),
        ("(float a, float s) => (y) { y = Range(s, a, s) }", "f32=1 f32=-0", "step is zero"),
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
